import asyncio
import threading
import time
from itertools import pairwise

import numpy as np
import pytest

from denband.features.offer import Candidate, Offer
from denband.serving import pacing
from denband.serving.state.keys import PARTITIONS, keys_named
from denband.serving.state.log import Outcomes, Record, Settled
from denband.serving.state.waiting import Decision, first_key_at
from denband.serving.train.ensemble import Ensemble
from denband.serving.train.learning import observations
from denband.serving.train.scheduler import Scheduler
from denband.store import codec
from tests.support.inprocess import KEYS, PLACEMENT, Worker

SHORT, LONG = pacing.MOST_SHORT_COST, 10 * pacing.MOST_SHORT_COST


async def test_cheap_work_stays_on_the_event_loop_and_short_work_does_not_wait_for_long():
    may_end = threading.Event()
    long_work = asyncio.create_task(pacing.run(LONG, may_end.wait, 10))
    await asyncio.sleep(0)
    assert await pacing.run(1, threading.get_ident) == threading.get_ident()
    assert await pacing.run(SHORT, threading.get_ident) != threading.get_ident()
    assert await pacing.run(LONG, threading.get_ident, learning=True) != threading.get_ident()
    may_end.set()
    assert await long_work


async def test_work_that_is_too_short_for_a_thread_lets_a_page_in_between_any_two_pieces():
    order = []
    work = asyncio.gather(*(pacing.run(pacing.MOST_QUEUED_COST, order.append, "work") for _ in range(5)))
    while not work.done():
        order.append("page")
        await asyncio.sleep(0)
    assert order.count("work") == 5
    assert "work work" not in " ".join(order)


async def test_a_cancelled_caller_keeps_its_lock_until_its_work_has_stopped():
    lock, begun, steps = asyncio.Lock(), threading.Event(), []

    def work():
        begun.set()
        time.sleep(0.1)
        steps.append("ended")

    async def caller():
        async with lock:
            await pacing.run(LONG, work)

    calling = asyncio.create_task(caller())
    await asyncio.to_thread(begun.wait, 10)
    for _ in range(2):
        calling.cancel()
        await asyncio.sleep(0.01)
    async with lock:
        assert steps == ["ended"]
    assert calling.cancelled()


async def test_for_each_is_bounded_and_begins_nothing_after_a_failure():
    begun = []

    async def act(number):
        begun.append(number)
        await asyncio.sleep(0)
        if number == 0:
            raise ValueError("failed")

    with pytest.raises(ValueError, match="failed"):
        await pacing.for_each(range(10_000), act)
    await asyncio.sleep(0.01)
    assert begun == list(range(pacing.AT_ONCE))


async def test_jobs_within_one_turn_let_a_page_in_between_any_two_of_their_steps(monkeypatch):
    monkeypatch.setattr(pacing, "SHARED_TURN_SECONDS", 60)
    shared, order = pacing.Turn(), []

    def step():
        order.append("step")
        time.sleep(2 * pacing.TURN_SECONDS)

    async def job():
        turn = pacing.Turn(within=shared)
        for _ in range(3):
            await turn.give_way()
            step()

    jobs = asyncio.gather(*(job() for _ in range(6)))
    while not jobs.done():
        await asyncio.sleep(0)
        order.append("page")
    assert order.count("step") == 18
    assert ("step", "step") not in pairwise(order)


async def test_in_order_sorts_as_sorted_does():
    numbers = np.random.default_rng(0).integers(1_000, size=10_000).tolist()
    assert await pacing.in_order(numbers, lambda number: number % 7) == sorted(numbers, key=lambda number: number % 7)


@pytest.mark.parametrize("width", [3, 200])
@pytest.mark.parametrize("as_names", [False, True])
def test_learning_in_steps_gives_the_same_ensemble_bit_for_bit(width, as_names):
    rng, settled = np.random.default_rng(0), []
    for turn in range(100):
        values = rng.uniform(-1, 1, width).tolist()
        features = {f"f{place}": value for place, value in enumerate(values)} if as_names else values
        offer = Offer([Candidate("a", features)], {"hour": turn % 24} if as_names else None)
        decision = Decision(["a"], [offer.stored_features(0)], offer.stored_context, [1.0], "live")
        settled.append(Settled(first_key_at(turn), decision, [float(values[0] > 0)]))
    entry = Outcomes(100.0, settled)
    at_once, in_steps = Ensemble.blank("p", "g"), Ensemble.blank("p", "g")
    predictions = at_once.model.learn(observations(at_once.model, entry.settled))
    at_once.weigh(settled, predictions.tolist())
    at_once.summarise(entry, predictions, announced=0)
    assert len(list(in_steps.following(Record(b"", b"", 0, entry, has_stubs=False)))) > 1
    assert codec.encode(in_steps.checkpoint()) == codec.encode(at_once.checkpoint())


async def test_a_long_visit_does_not_hold_up_other_groups(store):
    worker = Worker(store)
    scheduler, partitions = Scheduler(store, worker.learner), list(range(PARTITIONS))
    slow = [f"slow-{number}" for number in range(8)]
    locks = [worker.ensembles.lock(keys_named(PLACEMENT, group)) for group in slow]
    for group, lock in zip(slow, locks, strict=True):
        await worker.answer([1], group=group)
        await lock.acquire()
    async with asyncio.timeout(20):
        for learned in (1, 2):
            await worker.answer([1])
            await scheduler.round(partitions)
            assert (await worker.inspector.group(PLACEMENT, "default")).learned == learned
        assert len(scheduler.long_visits) == len(slow)

        # News that comes during a long visit is learned after it.
        await worker.answer([1], group=slow[0])
        for lock in locks:
            lock.release()
        while scheduler.long_visits or (await worker.inspector.group(PLACEMENT, slow[0])).learned < 2:
            await scheduler.round(partitions)
    await scheduler.aclose()


async def test_an_ensemble_does_not_learn_while_it_is_read(store):
    worker = Worker(store)
    await worker.teach([1])
    await worker.answer([0])
    async with worker.ensembles.reading(KEYS) as ensemble:
        learning = asyncio.create_task(worker.learn())
        await asyncio.sleep(0.05)
        assert ensemble.summary.learned == 1
    assert (await learning).learned == 2
