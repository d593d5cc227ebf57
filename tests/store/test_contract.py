"""What every adapter promises, on every kind of deployment."""

import asyncio
from random import Random

import pytest

from denband.store import operations as op
from denband.store.chunks import READ_BYTES, is_cut_short

KEY, OTHER = b"denband:{t}:key", b"denband:{t}:other"


@pytest.fixture
async def store(any_store):
    await any_store.run([op.delete(KEY), op.delete(OTHER)])
    return any_store


async def test_values_round_trip_any_bytes(store):
    value = bytes(range(256)) * 4_000
    assert await store.read(op.get(KEY)) == [None]
    assert await store.run([op.put(KEY, value), op.get(KEY), op.get(OTHER)]) == [value, None]
    assert await store.run([op.delete(KEY), op.get(KEY)]) == [None]


async def test_some_members_stops_at_a_number_of_bytes_for_the_whole_transaction(store):
    small = [b"a%03d" % number for number in range(50)]
    large = [b"b%d" % number + bytes(READ_BYTES // 3) for number in range(9)]
    await store.run([op.add(KEY, small + large)])
    for limit in (1, 8, 20, 50):
        assert await store.read(op.some_members(KEY, b"", b"b", limit)) == [small[:limit]]
    reads = [op.some_members(KEY, low, b"", limit) for low, limit in ((b"b5", 1), (b"a045", 100), (b"", 1))]
    assert await store.read(*reads) == [large[5:6], small[45:] + large[:2], []]
    assert is_cut_short(small + large[:3])
    assert not is_cut_short(small + large[:2])


async def test_an_urgent_transaction_overtakes_a_long_queue(store):
    writes = [store.run([op.add(KEY, [b"%02d" % number + bytes(200_000)])]) for number in range(40)]
    (before_it,) = await store.read(op.count(KEY), urgent=True)
    await asyncio.gather(*writes)
    assert before_it < 10
    assert await store.read(op.count(KEY)) == [40]


async def test_a_value_expires_unless_it_is_written_again_without_expiry(store):
    await store.run([op.put(KEY, b"a", 0.05), op.put(OTHER, b"a", 0.05), op.put(OTHER, b"b")])
    await asyncio.sleep(0.1)
    assert await store.run([op.require_value(KEY, None), op.get(KEY), op.get(OTHER)]) == [None, b"b"]


async def test_a_scan_finds_the_values_that_match_and_each_has_its_lifetime(store):
    keys = {b"denband:{%d}:found:%d" % (n % 7, n) for n in range(1_500)}
    await asyncio.gather(*(store.run([op.put(key, b"a", 60)]) for key in keys), store.run([op.put(KEY, b"a")]))
    assert {key async for page in store.scan(b"denband:{*}:found:*") for key in page} == keys
    assert 0 < (await store.read(op.lifetime(min(keys))))[0] <= 60_000
    assert max(await store.read(op.lifetime(KEY), op.lifetime(OTHER))) < 0


async def test_a_failed_condition_writes_nothing(store):
    await store.run([op.put(KEY, b"old"), op.add(OTHER, [b"m"])])
    for condition in (op.require_value(KEY, None), op.require_value(KEY, b"x"), op.require_count(OTHER, b"", b"", 0)):
        assert await store.run([condition, op.put(KEY, b"new"), op.delete(OTHER)]) is None
    assert await store.read(op.get(KEY), op.members(OTHER)) == [b"old", [b"m"]]


async def test_one_of_many_concurrent_claims_wins(store):
    claims = [store.run([op.require_value(KEY, None), op.put(KEY, b"%d" % n)], durable=True) for n in range(200)]
    winners = [n for n, outcome in enumerate(await asyncio.gather(*claims)) if outcome is not None]
    assert [b"%d" % n for n in winners] == (await store.read(op.get(KEY)))


async def test_one_operation_takes_many_members(store):
    members = [n.to_bytes(4) for n in range(12_000)]
    assert await store.run([op.add(KEY, members), op.members(KEY)]) == [members]
    assert await store.run([op.remove(KEY, members[1:]), op.members(KEY)]) == [members[:1]]


async def test_sets_behave_like_a_sorted_python_set(store):
    rng, model = Random(5), set()

    def word():
        stem = bytes(rng.choices(b"\x00\x01[(+-\xfe\xff", k=rng.randint(1, 3)))
        return bytes(rng.choice([0, 0, 126, 1_000])) + stem + bytes(rng.choice([0, 0, 70, 3_000]))

    for _ in range(200):
        low, high = rng.choice([b"", word()]), rng.choice([b"", word(), op.after(word())])
        inside = sorted(member for member in model if low <= member and (not high or member < high))
        limit = rng.choice([-1, 1, 5])
        first = inside[:limit] if limit > 0 else inside
        reads = op.members(KEY, low, high, limit), op.count(KEY, low, high, limit), op.count(KEY, low, high)
        assert await store.read(*reads, op.count(KEY)) == [first, len(first), len(inside), len(model)]
        words = [word() for _ in range(rng.randint(1, 4))]
        match rng.choices(["add", "remove", "range"], [12, 4, 1])[0]:
            case "add":
                await store.run([op.add(KEY, words)])
                model.update(words)
            case "remove":
                await store.run([op.remove(KEY, words)])
                model.difference_update(words)
            case "range":
                await store.run([op.remove_range(KEY, low, high)])
                model.difference_update(inside)


def test_after_bounds_exactly_what_starts_with_the_prefix():
    assert [op.after(prefix) for prefix in (b"ab", b"a\xff", b"\xff", b"")] == [b"ac", b"b", b"", b""]
