"""A caller's own id lasts as long as its decision's window, and then leaves nothing behind."""

import time

import pytest

from denband.errors import WindowClosedError
from denband.serving.state import keys as layout
from denband.serving.state.own_ids import AFTERLIFE_SECONDS
from denband.store import operations as op
from tests.support.inprocess import KEYS, PLACEMENT, Worker

# Only SQLite's expiries follow this process's clock.
pytestmark = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on, and lets the worker do what is due by then."""
    real, skipped = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + skipped[0])
    monkeypatch.setattr(time, "time_ns", lambda: int(time.time() * 1e9))

    async def skip(worker, seconds):
        skipped[0] += seconds
        await worker.expirer.round(list(range(layout.PARTITIONS)))
        return await worker.learn()

    return skip


async def test_an_id_follows_a_window_that_was_raised(store, later):
    worker = Worker(store)
    await worker.manager.configure(PLACEMENT, {"reward_window_seconds": 10})
    await worker.recommend(decision_id="mine")
    await worker.manager.configure(PLACEMENT, {"reward_window_seconds": 3_600})
    await later(worker, 315)
    assert await worker.reward("mine", 1) == "accepted"
    await later(worker, 315)
    # The mark of its delivery has expired by now, and still it is not delivered again.
    assert await worker.reward("mine", 1) == "duplicate"
    await worker.recommend(decision_id="mine")
    group = await worker.learn()
    assert (group.decisions, group.mean_reward) == (1, 1)


async def test_an_id_is_late_after_its_window_and_then_free(store, later):
    worker = Worker(store)
    await worker.recommend(decision_id="mine")
    assert (await later(worker, 601)).learned == 1
    with pytest.raises(WindowClosedError):
        await worker.reward("mine", 1)
    await later(worker, AFTERLIFE_SECONDS)
    assert not any([keys async for keys in store.scan(layout.OWN_ID_PATTERN)])
    assert sum([(await store.read(op.count(key)))[0] for key in layout.OWN_ID_EXPIRIES]) == 0
    assert await worker.reward("mine", 1) == "held"


async def test_the_keys_of_answered_decisions_are_kept_for_one_window(store, later):
    worker = Worker(store)
    for _ in range(5):
        await worker.teach([1])
        await later(worker, 400)
    assert await store.read(op.count(KEYS.answered)) == [2]
