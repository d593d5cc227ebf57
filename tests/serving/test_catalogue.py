import asyncio

import pytest
from msgspec import Raw, json

from denband import limits
from denband.errors import InvalidInputError
from denband.features.offer import Candidate
from denband.serving.state.keys import items_key, placement_id
from denband.store import operations as op
from denband.store.chunks import READ_BYTES
from tests.support.inprocess import KEYS, PLACEMENT, Intercepted, Worker
from tests.support.watching import Watched

ITEMS = items_key(KEYS.placement)


async def register(worker, features_by_id, placement=PLACEMENT):
    items = [Candidate(arm, Raw(json.encode(features))) for arm, features in features_by_id.items()]
    await worker.catalogue.register(placement, items)


def embeddings(count):
    return {str(arm): [arm / count] * 768 for arm in range(count)}


async def test_concurrent_pages_share_small_reads_and_later_ones_need_none(store):
    worker, items = Worker(watched := Watched(store)), embeddings(1_000)
    await register(worker, items)
    for _ in range(2):
        answers = await asyncio.gather(*(worker.recommend(list(items)) for _ in range(5)))
        assert all(answer.recorded for answer in answers)
        # An item that a read did not reach is asked for again.
        assert 1_000 <= watched.reads_of(ITEMS) < 2_500
    assert max(watched.sizes) < 2 * READ_BYTES


async def test_a_slow_read_of_items_is_waited_for(store):
    async def slow(operations):
        if operations[0][:2] == (op.SOME_MEMBERS, ITEMS):
            await asyncio.sleep(0.2)

    worker = Worker(Intercepted(store, slow))
    await register(worker, {"a": [0.25, 0.5]})
    answer = await worker.recommend(["a"])
    assert answer.recorded
    assert (await worker.groups.open(KEYS, PLACEMENT, "default", None, urgent=False)).header.list_length == 2


async def test_a_read_survives_the_page_that_asked_for_it(store):
    reading, may_read = asyncio.Event(), asyncio.Event()

    async def held(operations):
        if operations[0][:2] == (op.SOME_MEMBERS, ITEMS):
            reading.set()
            await may_read.wait()

    worker = Worker(watched := Watched(Intercepted(store, held)))
    await register(worker, {"a": [0.25, 0.5]})
    page = asyncio.create_task(worker.recommend(["a"]))
    await reading.wait()
    page.cancel()
    may_read.set()
    assert (await worker.recommend(["a"])).recorded
    assert watched.reads_of(ITEMS) == 1


async def test_an_item_that_changes_while_it_is_read_is_not_kept_stale(store):
    class ChangesAfterTheRead(Watched):
        async def run(self, operations, **how):
            outcome = await super().run(operations, **how)
            if operations[0][:2] == (op.SOME_MEMBERS, ITEMS) and self.reads_of(ITEMS) == 1:
                await register(worker, {"a": {"price": 2}})
            return outcome

    worker = Worker(ChangesAfterTheRead(store))
    await register(worker, {"a": {"price": 1}})
    fetched = [(await worker.catalogue.fetch(KEYS.placement, ["a"], "candidates", 2**30))["a"].stored for _ in range(2)]
    assert fetched == ['{"price":1}', '{"price":2}']


async def test_a_few_more_items_than_fit_do_not_empty_the_cache_or_evict_other_placements(store, monkeypatch):
    worker, items = Worker(watched := Watched(store)), embeddings(400)
    await register(worker, items)
    await register(worker, {"other": [1.0]}, "other")
    await worker.catalogue.fetch(placement_id("other"), ["other"], "candidates", 2**30)
    monkeypatch.setattr("denband.serving.catalogue.CACHE_BYTES", 370 * 3_550)

    async def go_round():
        before = watched.reads_of(ITEMS)
        for start in range(0, 400, 20):
            await worker.catalogue.fetch(KEYS.placement, list(items)[start : start + 20], "candidates", 2**30)
        return watched.reads_of(ITEMS) - before

    assert await go_round() == 400
    assert 0 < await go_round() < 200
    assert "other" in worker.catalogue.cached(placement_id("other"))


async def test_large_items_are_read_a_few_at_a_time_and_have_a_limit(store):
    worker = Worker(watched := Watched(store))
    items = {str(arm): {"text": "x" * 400_000} for arm in range(20)}
    await register(worker, items)
    assert len(await worker.catalogue.fetch(KEYS.placement, list(items), "candidates", 2**30)) == 20
    assert max(watched.sizes) < 2 * READ_BYTES
    with pytest.raises(InvalidInputError, match=r"items\[0\].features.*limit for a registered item"):
        await register(worker, {"a": {"text": "x" * limits.ITEM_BYTES}})
