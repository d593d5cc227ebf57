"""After a retraction, a group is bit for bit one that never had those decisions."""

import asyncio
import struct
import time
from datetime import timedelta
from io import BytesIO
from itertools import count
from random import Random
from types import SimpleNamespace

import pytest

from denband.api.metrics.cardinality import read_groups_and_series
from denband.errors import NotFoundError, UnavailableError
from denband.serving.backup.backing_up import back_up
from denband.serving.backup.restoring import restore
from denband.serving.requests import History, PastDecision
from denband.serving.state import bases, log, retractions
from denband.serving.state.groups import HEADER
from denband.serving.state.keys import PARTITIONS
from denband.store import operations as op
from tests.support.inprocess import KEYS, PLACEMENT, Intercepted, once_before
from tests.support.stores import also_on_cluster
from tests.undo.twins import ARMS, EVENTS, TWIN, Undoer, all_stored, differences, made, now, state_of

GROUP = KEYS.header.removesuffix(b"birth")
LONG = {"text": "x" * 500}


async def with_bug(worker, before=120, during=120, after=30, **fields):
    """Returns the filters that name the time in which scarves were wrongly rewarded."""
    for _ in range(before // 30):
        await worker.visits(30, **fields)
    since = now()
    for _ in range(during // 30):
        await worker.visits(30, "scarf", **fields)
    until = now()
    await worker.visits(after, **fields)
    return {"since": since, "until": until}


def within(bug):
    return lambda settled: bug["since"] <= made(settled) < bug["until"]


async def finish_jobs(worker):
    await worker.sync()
    while await retractions.open_jobs(worker.store):
        await worker.retractor.round()
        await asyncio.sleep(0.005)


async def test_hours_of_wrong_rewards_leave_no_trace(store):
    worker = Undoer(store)
    bug = await with_bug(worker, before=240, during=180)
    await worker.make_twin(within(bug))
    assert (await worker.learn()).change_points
    before = await state_of(store)
    counted = await worker.retract(**bug, dry_run=True)
    assert await state_of(store) == before
    result = await worker.retract(**bug)
    for each in (counted, result):
        assert (each.status, each.decisions, each.rewards, each.groups) == ("done", 180, 180, 1)
    assert await differences(store) == []
    assert not (await worker.learn()).change_points
    assert (await worker.recommend(["scarf", "boots", "cap"], deferred=True)).arm == "cap"
    assert (await worker.retract(**bug)).decisions == 0


@pytest.mark.parametrize("seed", range(3))
async def test_any_filters_in_any_order_give_the_twin(worker, seed):
    """Among slates, silences, plain lists, large decisions and changes of policy, which shelve and resume models."""
    rng, pages, moments = Random(seed), [], []
    lists = [{"id": arm, "features": [number, 1.0]} for number, arm in enumerate(["boots", "cap", "scarf"])]
    for _ in range(12):
        moments.append(now())
        if rng.random() < 0.3:
            await worker.configure(policy=rng.choice(["linucb", "denband-auto"]))
        pages += await worker.visits(6, context={"hour": rng.randrange(24)})
        pages.append(await worker.recommend(lists, count=2, context={"text": "y" * rng.choice([1, 40_000])}))
        await worker.rewarder.attach(pages[-1].decision_id, pages[-1].arm, 1.0)
        await worker.configure(reward_window_seconds=0.001)
        await worker.configure(reward_window_seconds=600)
    ids = {page.decision_id for page in rng.sample(pages, 9)}
    chosen = {each.key for each, page in zip(all_logged(worker), pages, strict=True) if page.decision_id in ids}
    since, until = sorted(rng.sample(moments, 2))
    calls = [{"decision_ids": list(ids)}, {"since": since, "until": until}, {"arms": ["boots"], "since": moments[5]}]
    for filters in rng.sample(calls, 3):
        assert (await worker.retract(**filters)).status == "done"
    await worker.make_twin(
        lambda each: (
            each.key in chosen
            or since <= made(each) < until
            or ("boots" in each.decision.arms and made(each) >= moments[5])
        )
    )
    assert await differences(worker.store) == []


def all_logged(worker):
    return [each for step in worker.story if not isinstance(step, dict) for each in step[1].settled]


async def test_a_trimmed_log_is_undone_exactly_as_far_as_it_reaches_and_says_how_far_that_is(store):
    worker = Undoer(store)
    await worker.configure(retention_megabytes=0.15)
    bug = await with_bug(worker, before=420, during=60, context=LONG)
    (oldest,) = await store.read(log.get_oldest(KEYS))
    assert log.offset_of(oldest[0]) > 0
    before = await state_of(store)
    refused = await worker.retract(arms=["boots"])
    (reach,) = refused.out_of_reach
    assert refused.status == "refused" and "'default' reaches back only to" in refused.detail
    assert await state_of(store) == before

    assert (await worker.retract(**bug)).status == "done"
    assert (await worker.retract(arms=["boots"], since=reach.since - timedelta(seconds=0.002))).status == "refused"
    assert (await worker.retract(arms=["boots"], since=reach.since)).status == "done"
    await worker.make_twin(
        lambda each: within(bug)(each) or (each.decision.arms == ["boots"] and made(each) >= reach.since)
    )
    assert await differences(store) == []


async def test_bases_keep_half_the_log_in_reach_and_are_few(worker):
    await worker.configure(retention_megabytes=0.15)
    for turn in range(20):
        await worker.visits(20, context=LONG)
        (index,) = await worker.store.read(bases.get_index(KEYS))
        end = (await worker.ensembles.current(KEYS)).offset
        assert len(index) <= 5 and (turn > 0 or not index)
        assert end < 0.15 * 2**20 or end - bases.decode_index(index)[0].offset > 0.5 * 0.15 * 2**20


async def test_what_is_out_of_reach_can_still_be_erased_or_go_with_all_the_rest(worker):
    await worker.configure(retention_megabytes=0.05, policy="linucb")
    first = await worker.visits(10)
    for _ in range(8):
        await worker.visits(20, context=LONG | {"user": "private"})
    for ids in ([first[0].decision_id], ["an own id that may have been trimmed away"]):
        assert "Some of these ids may be older" in (await worker.retract(decision_ids=ids)).detail
    since = now()
    await worker.visits(10)
    result = await worker.retract(until=since, arms=["boots", "cap", "scarf"], partial=True)
    assert (result.status, len(result.out_of_reach)) == ("done", 1)
    assert 10 < (await worker.learn()).learned < 180
    assert b"private" not in b"".join(*await worker.store.read(log.get_from(KEYS, 0)))

    assert (await worker.retract(until=since)).status == "done"
    await worker.make_twin(lambda each: made(each) < since)
    assert await differences(worker.store) == []
    assert (await worker.retract(groups=["default"])).decisions == 10
    view = await worker.learn()
    assert (view.decisions, view.learned, view.policy) == (0, 0, "linucb")


async def test_a_kill_at_any_write_leaves_the_old_state_or_the_new_and_another_worker_finishes(store):
    worker = Undoer(store)
    await worker.configure(retention_megabytes=0.1)
    bug = await with_bug(worker, before=150, during=60, after=5, context=LONG)
    await worker.make_twin(within(bug))
    old, new = await state_of(store), await state_of(store, TWIN)
    await back_up(store, file := BytesIO())
    served = []
    for allowed in count(1):
        writes = count()

        async def die(operations, allowed=allowed, writes=writes):
            is_of_group = any(each[0] >= op.FIRST_WRITE and each[1].startswith(GROUP) for each in operations)
            if is_of_group and next(writes) >= allowed:
                raise UnavailableError("killed")

        dying = Undoer(Intercepted(store, die))
        await dying.sync()
        await dying.retract(**bug, wait_seconds=0)
        await asyncio.gather(*dying.retractor._working.values())
        if not await retractions.open_jobs(store):
            break
        served.append([old, new].index(await state_of(store)))
        await finish_jobs(Undoer(store))
        assert await state_of(store) == new
        assert not [
            each async for record in log.records(store, KEYS, 0, 2**62) for each in filter(within(bug), record.settled)
        ]
        await restore(store, file, replace=True)
    assert served == sorted(served) and set(served) == {0, 1}


async def test_pages_and_rewards_go_on_at_every_step(store):
    worker = Undoer(store)
    bug = await with_bug(worker, before=30, during=30)
    rng = Random(0)

    async def serve(operations):
        # Some commits meet a log that has grown, and so must be tried again.
        if operations[0][1].startswith(GROUP) and rng.random() < 0.4:
            assert all(page.recorded for page in await worker.visits(1))

    result = await Undoer(Intercepted(store, serve)).retract(since=bug["since"])
    assert (result.status, result.decisions) == ("done", 60)
    await worker.make_twin(lambda each: bug["since"] <= made(each) and each.key < bytes.fromhex(result.id))
    assert (await worker.learn()).learned > 32
    assert await differences(store) == []


async def test_one_persons_decisions_are_erased_wherever_they_are(store):
    worker, context = Undoer(store), {"user": "private"}
    await worker.visits(20)
    large = context | {"text": "y" * 40_000}
    for number, each in enumerate([context, large, context, large]):
        await worker.recommend(["boots"], context=each, decision_id=f"private-{number}")
        if number < 2:
            await worker.reward(f"private-{number}", 1.0)
            await worker.learn()
    issued = await worker.recommend(["boots"], context=context)
    await worker.reward("private-3", 1.0)
    await worker.configure(policy="linucb")
    assert b"private" in await all_stored(store)

    ids = [*(f"private-{number}" for number in range(4)), issued.decision_id, "mistyped", "dnb_mistyped"]
    result = await worker.retract(decision_ids=ids)
    assert (result.decisions, result.unknown_ids) == (5, ["mistyped", "dnb_mistyped"]) and result.waiting
    assert b"private" not in await all_stored(store)
    with pytest.raises(NotFoundError):
        await worker.reward(issued, 1.0)
    await worker.make_twin(lambda each: each.decision.context is not None)
    assert await differences(store) == []


@pytest.mark.parametrize("own_id", [None, "visit"])
@pytest.mark.parametrize("is_learned", [False, True])
async def test_feedback_for_a_retracted_decision_is_told_so(worker, own_id, is_learned):
    other, page = await asyncio.gather(worker.recommend(["cap"]), worker.recommend(["boots"], decision_id=own_id))
    await worker.reward(other, 1.0)
    if is_learned:
        await worker.reward(page, 1_000.0)
    await worker.learn()
    await worker.retract(arms=["boots"])
    with pytest.raises(NotFoundError, match="retracted"):
        await worker.reward(page, 1.0)
    assert await worker.reward(other, 1.0) == "duplicate"
    assert await worker.reward(await worker.recommend(decision_id=own_id), 1.0) == "accepted"


async def test_nothing_stays_of_an_order_or_of_the_pointer_to_its_decision(worker, monkeypatch):
    await worker.configure(events=EVENTS, sharing=False)
    await worker.reward(await worker.recommend(decision_id="visit"), 1.0)
    await worker.learn()
    with monkeypatch.context() as later:
        later.setattr("denband.serving.rewards.expiring.time", SimpleNamespace(time=lambda: time.time() + 3_600))
        await worker.expirer.round(list(range(PARTITIONS)))
    key = (await worker.rewarder.attach("visit", None, 123.45, "order")).key
    await worker.learn()
    await worker.retract(decision_ids=["visit"])
    stored = await all_stored(worker.store)
    assert key[-7:] not in stored and struct.pack(">d", 123.45) not in stored


async def test_a_decision_that_settles_just_as_it_is_withdrawn_is_retracted_all_the_same(worker):
    await worker.visits(5)
    page = await worker.recommend(["boots"], context={"text": "y" * 40_000})
    await worker.reward(page, 1.0)
    racing = Undoer(once_before(worker.store, op.REMOVE_RANGE, KEYS.decisions, worker.learn))
    assert (await racing.retract(decision_ids=[page.decision_id])).decisions == 1
    await worker.make_twin(lambda each: each.decision.context is not None)
    assert await differences(worker.store) == []


async def test_history_that_was_retracted_may_be_imported_again_but_not_what_is_left_of_it(worker):
    history = History([PastDecision([arm], [1.0]) for arm in ["boots"] * 32 + ["cap"] * 8])
    await worker.importer.add(PLACEMENT, history)
    await worker.retract(arms=["cap"])
    again = await worker.importer.add(PLACEMENT, history)
    assert (again.stored, again.repeated) == (8, 32)
    await worker.retract(arms=["boots"])
    assert (await worker.importer.add(PLACEMENT, history)).stored == 0
    await worker.retract(groups=["default"])
    assert (await worker.importer.add(PLACEMENT, history)).stored == (await worker.learn()).learned == 40


async def test_counters_in_metrics_do_not_fall(worker):
    async def counted():
        groups, _ = await read_groups_and_series(worker)
        (summary,) = groups[PLACEMENT]
        return summary.learned, summary.settled, summary.answered

    bug = await with_bug(worker, before=30, during=30)
    for filters in (bug, {"arms": ["cap"]}):
        await worker.retract(**filters)
        assert await counted() == (90, 90, 90)
    await worker.visits(5)
    assert await counted() == (95, 95, 95)


async def test_a_backup_from_the_middle_of_a_retraction_is_finished_after_its_restore(worker):
    bug, store, file = await with_bug(worker, before=30, during=30), worker.store, BytesIO()
    await worker.make_twin(within(bug))
    await Undoer(once_before(store, op.REMOVE_RANGE, KEYS.log, lambda: back_up(store, file))).retract(**bug)
    for has_job in (True, False):
        await restore(store, file, replace=True)
        assert (await HEADER.read(store, KEYS)).retracting
        if not has_job:
            await retractions.erase(store)
            await worker.learn()
            await worker.retractor.round()
        await finish_jobs(worker)
        assert not (await HEADER.read(store, KEYS)).retracting
        assert await differences(store) == []


async def test_a_damaged_group_is_named_and_can_be_retracted_from_once_it_is_repaired(worker):
    await worker.visits(10)
    ((member,),) = await worker.store.read(log.get_from(KEYS, 0))
    await worker.store.run([log.remove(KEYS, member), op.add(KEYS.log, [member[:-1] + b"?"])])
    result = await worker.retract(arms=["cap"])
    assert result.status == "refused" and "Group 'default' cannot be read" in result.detail
    await worker.manager.repair(PLACEMENT, "default")
    learned, since = (await worker.learn()).learned, now()
    await worker.visits(10)
    assert (await worker.retract(since=since)).status == "done"
    assert (await worker.learn()).learned == learned


@also_on_cluster
async def test_late_events_vanish_with_their_decisions_whenever_they_come(store):
    worker = Undoer(store)
    await worker.configure(events=EVENTS)
    good, bad = await worker.visits(20), await worker.visits(20, arms=["secret", "private"])

    async def order(page):
        return (await worker.rewarder.attach(page.decision_id, None, 30.0, "order")).receipt.status

    async def while_the_log_is_cleared():
        assert [await order(good[2]), await order(bad[2])] == ["accepted"] * 2
        await worker.learn()

    for page in (good[0], bad[0]):
        await order(page)
    await worker.learn()
    # These are accepted, but not logged yet.
    for page in (good[1], bad[1]):
        await order(page)
    racing = Undoer(once_before(store, op.REMOVE_RANGE, KEYS.log, while_the_log_is_cleared))
    assert (await racing.retract(decision_ids=[page.decision_id for page in bad])).decisions == 20
    with pytest.raises(NotFoundError, match="retracted"):
        await order(bad[3])
    await worker.learn()
    assert sum(each.is_late for each in all_logged(worker)) == 4
    assert b"secret" not in await all_stored(store)
    await worker.make_twin(lambda each: each.decision.arms[0] in ("secret", "private"))
    assert await differences(store) == []


async def test_a_level_shift_goes_with_the_broken_tracker(worker):
    for _ in range(4):
        await worker.visits(100)
    since = now()
    await worker.answer([0.0] * 300, candidates=ARMS)
    assert (await worker.learn()).level_shifts
    await worker.retract(since=since)
    await worker.make_twin(lambda each: made(each) >= since)
    assert not (await worker.learn()).level_shifts
    assert await differences(worker.store) == []


async def test_a_retraction_from_a_late_base_leaves_an_early_switch_in_reach(worker):
    await worker.configure(retention_megabytes=0.25)
    await worker.visits(10)
    await worker.configure(policy="linucb")
    bug = await with_bug(worker, before=210, during=30, after=5, context=LONG)
    assert await worker.store.read(bases.get_index(KEYS)) != [[]]
    for filters in (bug, {"arms": ["boots"]}):
        assert (await worker.retract(**filters)).status == "done"
    await worker.make_twin(lambda each: within(bug)(each) or each.decision.arms == ["boots"])
    assert await differences(worker.store) == []
