"""A full store says so, still reads, and lets room be made."""

import asyncio
import resource
from functools import partial

import pytest

from denband.errors import StoreFullError
from denband.store import operations as op
from tests.support.stores import KEY, OTHER, fill, opened, opened_file, until_available

ENTRY = bytes(2_000)


def grow(store, first):
    return store.run([op.add(KEY, [n.to_bytes(4) + ENTRY for n in range(first, first + 20)])])


async def grow_until_full(store, stored=0):
    """Adds numbered members, and returns the first number that was refused."""
    while True:
        try:
            await grow(store, stored)
        except StoreFullError:
            return stored
        stored += 20


@pytest.fixture(params=["redis", "sqlite"])
async def small_store(request):
    if request.param == "redis":
        server = request.getfixturevalue("own_redis")
        server.call("CONFIG", "SET", "maxmemory", "12mb")
        opening = opened(server.url)
    else:
        opening = opened_file(request.getfixturevalue("small_disk"))
    async with opening as store:
        yield store


async def test_a_full_store_reads_and_can_be_trimmed_again_and_again(small_store):
    store, stored = small_store, 0
    assert not store.full
    for _ in range(3):
        before = stored
        for first in range(before, before + 2_000, 20):
            await until_available(partial(grow, store, first), 15)
        stored = await grow_until_full(store, before + 2_000)
        assert store.full
        refused, newest = await asyncio.gather(
            store.run([op.put(OTHER, ENTRY * 1_000)]),
            store.read(op.count(KEY, before.to_bytes(4))),
            return_exceptions=True,
        )
        assert isinstance(refused, StoreFullError)
        assert "retention_megabytes" in str(refused)
        assert newest == [stored - before]
        trimming = [op.remove_range(KEY, b"", (stored - 10).to_bytes(4)), op.put(OTHER, b"trimmed"), op.count(KEY)]
        assert await store.run(trimming, durable=True) == [10]


async def test_a_store_is_full_until_it_has_refused_nothing_for_a_while(small_store, monkeypatch):
    await grow_until_full(small_store)
    await small_store.run([op.delete(OTHER), op.put(OTHER, b"tiny")])
    assert small_store.full
    monkeypatch.setattr("denband.store.fullness.QUIET_SECONDS", 0.01)
    await asyncio.sleep(0.02)
    assert not small_store.full


async def test_a_disk_that_another_program_fills_can_be_trimmed_and_loses_nothing(small_disk):
    async with opened_file(small_disk) as store:
        # In small transactions, since the reserve covers none that is larger than half of it.
        for first in range(0, 2_000, 10):
            await store.run([op.add(OTHER, [n.to_bytes(4) + ENTRY for n in range(first, first + 10)])])
        hog = fill(small_disk)
        stored = await grow_until_full(store)
        await store.run([op.delete(OTHER)])
        await until_available(lambda: store.run([op.put(OTHER, b"room")]))
    hog.unlink()
    async with opened_file(small_disk) as store:
        assert await store.read(op.count(KEY), op.get(OTHER)) == [stored, b"room"]


async def test_a_store_opens_on_a_disk_that_filled_while_it_was_closed(small_disk):
    async with opened_file(small_disk) as store:
        await store.run([op.put(KEY, b"a")])
    hog = fill(small_disk)
    async with opened_file(small_disk) as store:
        assert await store.read(op.get(KEY)) == [b"a"]
        with pytest.raises(StoreFullError):
            await store.run([op.put(OTHER, b"b")])
        hog.unlink()
        assert await store.run([op.put(OTHER, b"b")]) == []


async def test_a_limit_on_the_size_of_files_counts_as_a_full_disk(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with opened_file(tmp_path) as store:
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, limits[1]))
        try:
            stored = await grow_until_full(store)
            assert await store.read(op.count(KEY)) == [stored]
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
