"""Sets on SQLite: right for members of any size, at a cost that does not grow with the set."""

import sqlite3
from contextlib import closing
from random import Random

import pytest

from denband.store import operations as op
from denband.store.sqlite import housekeeping
from denband.store.sqlite.database import FILE_NAME
from denband.store.sqlite.members import HEAD_BYTES
from loadtest.servers.processes import eventually_async
from tests.support.stores import KEY, OTHER, opened_file


def rows(directory, table):
    with closing(sqlite3.connect(directory / FILE_NAME)) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


async def work_of(store, operations):
    """How many instructions SQLite runs for a transaction."""
    steps = []
    async with store._turn:
        store._database.connection.set_progress_handler(lambda: steps.append(1), 1)
    await store.run(operations)
    store._database.connection.set_progress_handler(None, 1)
    return len(steps)


@pytest.fixture
def sweeps_once(monkeypatch):
    monkeypatch.setattr(housekeeping, "SWEEP_SECONDS", 3_600)


@pytest.mark.parametrize("seed", range(4))
async def test_members_that_begin_alike_sort_and_count_rightly_while_removals_are_swept(tmp_path, monkeypatch, seed):
    # So that most removals are left to the sweep.
    monkeypatch.setattr("denband.store.sqlite.sweeping.MOST_ROWS", 2)
    monkeypatch.setattr(housekeeping, "SWEEP_SECONDS", 0.02 * seed)
    rng, model = Random(seed), set()

    def word():
        run = rng.choice([b"a", b"b"]) * rng.choice([0, 1, HEAD_BYTES - 2, HEAD_BYTES - 1, HEAD_BYTES, 1_100])
        return run + bytes(rng.choices(b"\0ab", k=rng.randint(1, 3))) + bytes(rng.choice([0, 0, 1, 2_500, 17_000]))

    async with opened_file(tmp_path) as store:
        for _ in range(500):
            transaction = []
            for kind in rng.choices(["add", "remove", "range", "trim", "delete"], [40, 10, 2, 3, 1], k=3):
                words, low, high = [word() for _ in range(4)], word() if kind == "range" else b"", word()
                if kind == "add":
                    transaction.append(op.add(KEY, words))
                    model.update(words)
                elif kind == "remove":
                    words += sorted(model)[::7]
                    transaction.append(op.remove(KEY, words))
                    model.difference_update(words)
                elif kind == "delete":
                    transaction.append(op.delete(KEY))
                    model.clear()
                else:
                    transaction.append(op.remove_range(KEY, low, high))
                    model = {member for member in model if not low <= member < high}
            low, high = sorted([word(), word()])
            inside = sorted(member for member in model if low <= member < high)
            await store.run(transaction)
            found = await store.read(op.members(KEY, low, high), op.count(KEY, low, high), op.count(KEY))
            assert found == [inside, len(inside), len(model)]
        assert await store.read(op.members(KEY)) == [sorted(model)]


@pytest.mark.usefixtures("sweeps_once")
@pytest.mark.parametrize("prefix", [b"", b"https://shop.example/" * 40], ids=["short", "alike"])
async def test_work_does_not_grow_with_the_set(tmp_path, prefix):
    async with opened_file(tmp_path) as store:
        for key, size in ((KEY, 1_000), (OTHER, 10_000)):
            await store.run([op.add(key, [prefix + b"%05d" % n + bytes(200) for n in range(size)])])
        one = prefix + b"00500"
        for transaction in (
            lambda key: [op.count(key)],
            lambda key: [op.count(key, b"\0", limit=10)],
            lambda key: [op.require_count(key, b"\0", b"", 0)],
            lambda key: [op.members(key, one, op.after(one))],
            lambda key: [op.add(key, [one + b"new"])],
            lambda key: [op.delete(key)],
        ):
            assert await work_of(store, transaction(OTHER)) < 1.2 * await work_of(store, transaction(KEY))


@pytest.mark.parametrize("size", [300, 1_100, 2_200, 4_200, 20_000])
async def test_members_take_little_more_than_their_size(tmp_path, size):
    rng = Random(0)
    count = 4_000_000 // size
    async with opened_file(tmp_path) as store:
        await store.run([op.add(KEY, [n.to_bytes(8) + rng.randbytes(size - 8) for n in range(count)])])
    assert (tmp_path / FILE_NAME).stat().st_size < 1.35 * count * size


async def test_what_is_removed_or_has_expired_leaves_the_file(tmp_path):
    members = [n.to_bytes(4) + bytes(1_500) for n in range(2_000)]
    async with opened_file(tmp_path) as store:
        await store.run([op.add(KEY, members), op.add(OTHER, members)])
        await store.run([op.put(KEY + b"%d" % n, b"a", 0.01) for n in range(2_000)])
        await store.run([op.delete(KEY), op.remove_range(OTHER, b"", members[-1][:4])])

        async def swept():
            await store.run([op.put(KEY, b"a")])
            return [rows(tmp_path, table) for table in ("keyed_values", "sets", "members", "pieces")] == [1, 1, 1, 2]

        await eventually_async(swept)
        assert await store.read(op.members(OTHER)) == [members[-1:]]
