"""Each event counts once, whether its decision is waiting, logged, or being moved from the one to the other."""

import asyncio
import io
import time
from types import SimpleNamespace

import pytest
from msgspec import structs

from denband.errors import InvalidInputError, NotFoundError, WindowClosedError
from denband.serving.backup.backing_up import back_up
from denband.serving.backup.restoring import restore
from denband.serving.events import keeping
from denband.serving.events.arriving import clear_index
from denband.serving.events.keeping import Retention
from denband.serving.rewards import expiring
from denband.serving.state import log, own_ids, waiting
from denband.serving.state.events import late
from denband.serving.state.groups import HEADER, Progress
from denband.serving.state.keys import PARTITIONS
from denband.serving.state.log import Outcomes, Settled
from denband.serving.state.waiting import Decision
from denband.serving.windows import Window
from denband.store import operations as op
from loadtest.chaos.audit import equals_undisturbed
from tests.support.events import EVENTS, EventsWorker
from tests.support.inprocess import KEYS, PLACEMENT, once_before
from tests.support.shop import TWO
from tests.support.stores import also_on_cluster


def sums(group):
    return {name: (event.reported, event.reward_sum) for name, event in group.events.items()}


@pytest.mark.parametrize("own_id", [None, "visit-1"])
@also_on_cluster
async def test_each_event_counts_once_before_and_after_its_decision_settles(worker, store, own_id):
    page = await worker.recommend(["a", "b", "c"], count=2, decision_id=own_id)
    first, second = page.arms
    assert [await worker.send(page, event, 4, first) for event in ("click", "order", "order")] == [
        "accepted",
        "accepted",
        "duplicate",
    ]
    assert sums(await worker.settle()) == {"click": (1, 4), "order": (1, 4)}
    assert await store.read(waiting.count_decisions(KEYS)) == [0]

    assert await worker.send(page, "order", 9, first) == "duplicate"
    receipts = await asyncio.gather(*(worker.send(page, "order", 30, second) for _ in range(3)))
    assert sorted(receipts) == ["accepted", "duplicate", "duplicate"]
    group = await worker.learn()
    assert await worker.send(page, "order", 30, second) == "duplicate"
    assert sums(group) == {"click": (1, 4), "order": (2, 34)}
    assert (group.decisions, group.learned, group.waiting, group.mean_reward) == (1, 2, 0, (4 + 0.5 * 34) / 2)
    with pytest.raises(WindowClosedError, match="no window open for 'click'"):
        await worker.send(page, "click", 1, second)
    with pytest.raises(InvalidInputError, match="was not shown"):
        await worker.send(page, "order", 1, "z")
    assert await equals_undisturbed(worker, PLACEMENT, "default")
    await worker.configure(events={"order": {"weight": 1, "window_seconds": 0.001}})
    with pytest.raises(WindowClosedError, match="window of 'order'"):
        await worker.send(page, "order", 1, second)


async def test_an_order_that_comes_while_its_decision_is_being_logged_is_kept(worker, store):
    page = await worker.recommend()
    await worker.send(page, "click")
    learner = EventsWorker(once_before(store, op.ADD, KEYS.log, lambda: worker.send(page, "order", 7)))
    assert sums(await learner.learn()) == {"click": (1, 1), "order": (1, 7)}
    assert await store.read(waiting.count_feedback(KEYS, b"", -1)) == [0]


async def test_a_repair_does_not_count_a_late_event_as_a_decision(worker, store):
    page = await worker.recommend()
    await worker.settle()
    await worker.send(page, "order")
    await worker.learn()
    await store.run([op.delete(KEYS.progress), op.delete(KEYS.checkpoint)])
    await worker.manager.repair(PLACEMENT, "default")
    assert (await worker.learn()).decisions == 1


async def test_waiting_says_whether_a_late_event_is_learned(worker, store):
    first, second = await worker.recommend(), await worker.recommend()
    await worker.settle()

    async def confirmed(page):
        attached = await worker.rewarder.attach(page.decision_id, None, 1.0, "order")
        return (await worker.confirmer.learned([attached]))[0]

    assert (await confirmed(first)).status == "learned"
    await store.run([HEADER.put(KEYS, structs.replace(await HEADER.read(store, KEYS), retracting=True))])
    assert "retraction" in (await confirmed(second)).reason


async def test_an_event_is_named_unless_one_is_the_default(worker):
    page = await worker.recommend()
    with pytest.raises(InvalidInputError, match=r"'basket' is not declared.*'click', 'order'"):
        await worker.send(page, "basket")
    with pytest.raises(InvalidInputError, match=r"is needed.*'click', 'order'"):
        await worker.send(page, None)
    with pytest.raises(InvalidInputError, match="'click', 'order'"):
        await worker.send("not-yet-made", "basket")
    with pytest.raises(InvalidInputError, match="no event is"):
        await worker.send(await worker.recommend(placement="other"), "click")
    with pytest.raises(InvalidInputError, match="only one"):
        await worker.configure(events={name: event | {"default": True} for name, event in EVENTS.items()})

    await worker.configure(events={"order": EVENTS["order"], "click": {"weight": 1, "default": True}})
    assert [await worker.send(page, event) for event in (None, "click")] == ["accepted", "duplicate"]


async def test_events_that_come_before_their_decision_are_held(worker):
    assert [await worker.send("early", event, 2) for event in ("order", "click", "order")] == [
        "held",
        "held",
        "duplicate",
    ]
    await worker.recommend(decision_id="early")
    assert sums(await worker.learn()) == {"click": (1, 2), "order": (1, 2)}


@also_on_cluster
async def test_an_own_id_outlives_its_claim_as_a_small_pointer(worker, store, monkeypatch):
    await worker.recommend(decision_id="visit", context={"note": "x" * 500})
    await worker.settle()
    monkeypatch.setattr(expiring, "time", SimpleNamespace(time=lambda: time.time() + 3_600))
    await worker.expirer.round(list(range(PARTITIONS)))
    stored, found = await own_ids.find(store, "visit")
    assert found.pointer
    assert len(stored) < 50
    assert [await worker.send("visit", "order", 5) for _ in range(2)] == ["accepted", "duplicate"]
    assert sums(await worker.learn())["order"] == (1, 5)


async def test_a_decision_that_has_left_the_log_says_so_and_an_accepted_event_outlasts_it(worker, store, caplog):
    pages = [await worker.recommend(context={"note": "x" * 40_000}) for _ in range(2)]
    await worker.settle()
    assert await worker.send(pages[0], "order", 5) == "accepted"
    (arrival,) = (await store.read(late.get_all_arrivals(KEYS)))[0]
    await store.run([late.remove_arrivals(KEYS, [arrival])])

    await worker.configure(retention_megabytes=0.001, late_events_megabytes=0.001)
    for _ in range(2):
        await worker.recommend(context={"note": "x" * 40_000})
        await worker.settle()
    with pytest.raises(WindowClosedError, match="raise late_events_megabytes"):
        await worker.send(pages[1], "order")
    assert caplog.text.count("Raise late_events_megabytes") == 1
    # As if the learner had reached the arrival only now.
    await store.run([op.add(KEYS.arrivals, [arrival])])
    assert sums(await worker.learn())["order"] == (1, 5)


async def test_the_log_outgrows_its_retention_for_just_as_long_as_windows_are_open(worker, store, monkeypatch, caplog):
    async def kept_after(seconds):
        monkeypatch.setattr(keeping, "time", SimpleNamespace(time=lambda: time.time() + seconds))
        await worker.learn()
        return (await store.read(op.count(KEYS.log)))[0]

    await worker.configure(retention_megabytes=0.001)
    pages = []
    for _ in range(8):
        pages.append(await worker.recommend(context={"note": "x" * 20_000}))
        await worker.settle()
    assert await worker.send(pages[0], "order", 5) == "accepted"
    assert await kept_after(0.9 * 86_400) >= 9
    assert await kept_after(1.1 * 86_400) <= 4
    assert "late_events_megabytes" not in caplog.text


async def test_bisection_keeps_every_record_that_may_have_an_open_window_and_little_more(store):
    settled = [Settled(bytes(12), Decision(["x" * 3_000], [None], None, [1.0], "live"), [1.0])]
    progress = Progress(b"")
    records, writes = log.append(KEYS, progress, [Outcomes(float(moment), settled) for moment in range(100)])
    await store.run(writes)
    end = progress.log_end
    for first_open in (0, 1, 37, 80):
        start = await Retention(10_000, end, first_open).start(store, KEYS, end)
        assert 0 <= records[first_open].start - start <= keeping.PRECISION_BYTES
    assert await Retention(10_000, end, 100).start(store, KEYS, end) >= end - 10_000 - keeping.PRECISION_BYTES
    assert await Retention(10_000, 50_000, 0).start(store, KEYS, end) == end - 50_000


async def test_the_first_event_repeats_a_reward_that_named_none(worker):
    assert await worker.send("early", None, 2) == "held"
    await worker.recommend(decision_id="early")
    assert [await worker.send("early", event, 5) for event in ("click", "order")] == ["duplicate", "accepted"]
    assert sums(await worker.learn()) == {"click": (1, 2), "order": (1, 5)}


async def test_a_held_event_is_no_reward_in_a_placement_without_events(worker):
    assert await worker.send("early", "order", 100) == "held"
    await worker.recommend(placement="plain", decision_id="early")
    assert await worker.send("early", None, 1) == "accepted"


@also_on_cluster
async def test_the_index_goes_with_the_windows_and_unshown_decisions_take_no_orders(worker, store):
    page, unseen = await worker.recommend(), await worker.recommend(deferred=True)
    await worker.settle()
    with pytest.raises(NotFoundError, match="never recorded or shown"):
        await worker.send(unseen, "order")
    await worker.send(page, "order")
    ended = Window(-1)
    assert await clear_index(store, KEYS, ended), "an arrival needs its marks"
    await worker.learn()
    assert await clear_index(store, KEYS, Window(60))
    assert await store.read(op.count(KEYS.index)) == [2]
    assert not await clear_index(store, KEYS, ended)


async def test_an_outage_drops_the_silence_of_a_click_but_not_the_window_of_an_order(worker, monkeypatch):
    page = await worker.recommend()
    monkeypatch.setattr(Window, "interrupted", lambda window, made: True)
    monkeypatch.setattr(Window, "had_usual_time", lambda window, made: False)
    assert (await worker.settle()).learned == 0
    assert await worker.send(page, "order", 3) == "accepted"
    assert sums(await worker.learn())["order"] == (1, 3)


@also_on_cluster
async def test_a_restored_backup_knows_which_events_have_come(worker, store):
    logged, arrived, during, missing = [await worker.recommend() for _ in range(4)]
    await worker.settle()
    await worker.send(logged, "order", 1)
    await worker.learn()

    async def meanwhile():
        await worker.send(during, "order", 100)
        await worker.learn()
        await worker.send(arrived, "order", 10)

    file = io.BytesIO()
    await back_up(once_before(store, op.SOME_MEMBERS, KEYS.log, meanwhile), file)
    await restore(store, file, replace=True)
    restored = EventsWorker(store)
    await restored.sync()
    receipts = [await restored.send(page, "order", 1_000) for page in (logged, arrived, during, missing)]
    assert receipts == ["duplicate", "duplicate", "duplicate", "accepted"]
    assert sums(await restored.learn())["order"] == (4, 1_111)


async def test_rewards_that_wait_survive_the_declaring_and_the_removal_of_events(store):
    worker = EventsWorker(store)
    await worker.send(await worker.recommend(), None, 2)
    await worker.configure(events={"click": {"weight": 1}, "hide": {"weight": -1}})
    page = await worker.recommend()
    await worker.send(page, "hide", 3)
    await worker.configure(events={"click": {"weight": 1}})
    await worker.send(page, "click", 5)
    assert sums(await worker.learn()) == {"click": (2, 7)}
    await worker.send(await worker.recommend(), "click", 11)
    await worker.configure(events={})
    group = await worker.learn()
    assert (group.learned, group.mean_reward) == (3, 6)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
async def test_unseen_slots_teach_no_event_and_deferred_pages_count_by_any(worker):
    page = await worker.recommend(["a", "b", "c"], count=3, deferred=True)
    for event in ("click", "order"):
        await worker.send(page, event, 2, page.arms[0])
    assert (await worker.rewarder.show(page.decision_id, page.arms[1:2])).status == "accepted"
    group = await worker.settle()
    assert (group.learned, group.events["order"].mean_reward) == (2, 1)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
async def test_a_group_keeps_what_it_knows_as_events_are_declared_and_its_policy_changes(store):
    async def switched(**settings):
        await worker.configure(**settings)
        await worker.learn()
        await worker.switcher.round()
        return await worker.means(candidates=TWO)

    worker = EventsWorker(store)
    await worker.configure(epsilon=1)
    for page in [await worker.recommend() for _ in range(60)]:
        await worker.send(page, None, page.arm == "a")
    await worker.learn()
    before = await worker.means(candidates=TWO)
    assert await switched(events=EVENTS) == pytest.approx(before)

    pages = [await worker.recommend() for _ in range(60)]
    await worker.settle()
    # Every page has an order, since when a silence is learned depends on the clock and on later pages.
    for page in pages:
        await worker.send(page, "order", 20 if page.arm == "b" else 1)
    for policy in ("linucb", "denband-auto"):
        means = await switched(policy=policy)
        assert means["b"] > means["a"] + 2
    assert await switched(events=EVENTS | {"order": {"weight": 0}}) != pytest.approx(means, abs=1)
