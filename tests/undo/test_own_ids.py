"""What is kept under a caller's own id goes with its decision, its group or its placement."""

import time
from types import SimpleNamespace

import pytest

from denband.errors import NotFoundError
from denband.serving.rewards import expiring
from denband.serving.state import own_ids
from denband.serving.state.keys import OWN_ID_EXPIRIES, PARTITIONS, own_id_digest, own_id_key
from denband.serving.state.own_ids import OwnId
from denband.store import operations as op
from tests.support.inprocess import PLACEMENT, Worker, once_before
from tests.support.stores import also_on_cluster
from tests.undo.twins import EVENTS

RETRACTED = OwnId(is_retracted=True)


@pytest.fixture
def expire(monkeypatch):
    """Has a worker do what is due to own ids in an hour's time."""
    monkeypatch.setattr(expiring, "time", SimpleNamespace(time=lambda: time.time() + 3_600))
    return lambda worker: worker.expirer.round(list(range(PARTITIONS)))


async def kept(worker, decision_id):
    return (await own_ids.find(worker.store, decision_id))[1]


async def click(worker, arm, decision_id, group="default", placement=PLACEMENT):
    await worker.manager.configure(placement, {"events": EVENTS, "sharing": False})
    await worker.recommend([arm], decision_id=decision_id, group=group, placement=placement)
    await worker.reward(decision_id, 1.0)
    await worker.learn(group, placement)


async def test_a_retraction_takes_the_pointers_of_just_its_decisions(worker, expire):
    for arm, decision_id in [("boots", "bot"), ("cap", "person"), ("boots", "again")]:
        await click(worker, arm, decision_id)
    await expire(worker)
    await click(worker, "cap", "again")
    await expire(worker)
    await worker.retract(arms=["boots"])
    assert await kept(worker, "bot") == RETRACTED
    assert (await kept(worker, "person")).pointer and (await kept(worker, "again")).pointer


async def test_ids_alone_take_the_feedback_that_is_held_for_them(worker):
    await worker.visits(1)
    assert [await worker.reward(each, 1_000.0) for each in ("wrong", "early")] == ["held", "held"]
    await worker.retract(decision_ids=["early"], arms=["boots"])
    await worker.retract(decision_ids=["wrong"])
    assert await kept(worker, "wrong") == RETRACTED
    assert (await kept(worker, "early")).held


async def test_a_claim_whose_expiry_was_put_off_leaves_none_that_could_take_the_ids_next_claim(worker, expire):
    await worker.recommend(decision_id="visit")
    await worker.configure(reward_window_seconds=7_200)
    await expire(worker)
    await worker.retract(decision_ids=["visit"])
    assert sum([(await worker.store.read(op.count(key)))[0] for key in OWN_ID_EXPIRIES]) == 0


async def test_a_forgotten_group_leaves_no_claim_or_pointer(worker, expire):
    await click(worker, "cap", "settled")
    await click(worker, "cap", "stays", group="other")
    await expire(worker)
    for group in ("default", "other"):
        await worker.recommend(decision_id=group, group=group, context={"user": "private"})
    await worker.manager.forget_group(PLACEMENT, "default")
    assert await kept(worker, "settled") == await kept(worker, "default") == RETRACTED
    assert (await kept(worker, "stays")).pointer and (await kept(worker, "other")).claim
    with pytest.raises(NotFoundError):
        await worker.reward("default", 1.0)


@also_on_cluster
async def test_a_forgotten_placement_leaves_no_pointer_even_if_its_events_went_first(store, expire):
    worker = Worker(store)
    await click(worker, "cap", "goes")
    await click(worker, "cap", "stays", placement="other")
    await expire(worker)
    await worker.manager.configure(PLACEMENT, {"events": {}})
    await worker.manager.forget_placement(PLACEMENT)
    assert await kept(worker, "goes") == OwnId()
    assert (await kept(worker, "stays")).pointer


async def test_two_workers_that_expire_one_claim_leave_its_pointer(worker, expire):
    await click(worker, "cap", "visit")
    key = own_id_key(own_id_digest("visit"))
    await expire(Worker(once_before(worker.store, op.GET, key, lambda: expire(worker))))
    assert (await worker.rewarder.attach("visit", None, 5.0, "order")).receipt.status == "accepted"
