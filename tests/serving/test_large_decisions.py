"""Large decisions and long backlogs go through the store in transactions of bounded size."""

import asyncio
from io import BytesIO

import pytest
from msgspec import json

from denband import limits
from denband.errors import InvalidInputError, UnavailableError
from denband.serving.backup.backing_up import back_up
from denband.serving.backup.restoring import restore
from denband.serving.requests import History
from denband.serving.state import pieces
from denband.serving.state.waiting import decode_decision, first_key_at
from denband.store import operations as op
from denband.store.chunks import read_in_chunks
from tests.serving.test_catalogue import register
from tests.support.inprocess import KEYS, PLACEMENT, Worker, once_before
from tests.support.watching import Watched

LARGE = {"text": "x" * 3_000_000}
MEDIUM = {"text": "x" * 100_000}
# A checkpoint is the largest thing that goes whole.
MOST_BYTES = 2_500_000


async def stored_piece_bytes(store):
    return sum([len(member) async for chunk in read_in_chunks(store, KEYS.pieces) for member in chunk])


async def model_state(store):
    """As a worker that has nothing in memory rebuilds it."""
    return json.encode((await Worker(store).ensembles.current(KEYS)).model.state(), enc_hook=lambda each: each.tolist())


def history(decisions):
    return json.decode(json.encode({"decisions": decisions}), type=History)


@pytest.mark.parametrize("fields", [{}, {"decision_id": "own"}])
async def test_a_large_decision_is_recorded_learned_and_exported_whole(store, fields):
    worker = Worker(watched := Watched(store))
    assert (await worker.teach([1], context=LARGE, **fields)).learned == 1
    assert [row["context"] for row in await worker.exported()] == [LARGE]
    assert (await worker.manager.repair(PLACEMENT, "default")).discarded == {}
    assert max(watched.sizes) < MOST_BYTES


async def test_a_decision_teaches_the_same_in_pieces_as_whole(store, monkeypatch):
    states = []
    for largest_whole in (pieces.LARGEST_WHOLE_BYTES, 10**9):
        monkeypatch.setattr(pieces, "LARGEST_WHOLE_BYTES", largest_whole)
        worker = Worker(store)
        past = [{"candidates": ["a", "b"], "rewards": [turn % 2, 0], "context": MEDIUM} for turn in range(15)]
        await worker.importer.add(PLACEMENT, history(past))
        assert bool(await stored_piece_bytes(store)) == (not states)
        states.append(await model_state(store))
        await worker.groups.forget(KEYS)
    assert states[0] == states[1]


async def test_a_backlog_is_settled_in_transactions_of_bounded_size(store):
    worker = Worker(watched := Watched(store))
    await worker.teach([0, 1] * 300)
    # The next read is sized for many small decisions.
    await worker.answer([0, 1] * 150, context={"text": "x" * 30_000})
    assert (await worker.learn()).learned == 900
    assert len(await worker.exported()) == 900
    assert max(watched.sizes) < MOST_BYTES


async def test_long_slates_are_settled_a_bounded_number_of_rewards_at_a_time(store):
    worker = Worker(watched := Watched(store))
    for _ in range(90):
        answer = await worker.recommend(list(range(100)), count=100)
        await asyncio.gather(*(worker.rewarder.attach(answer.decision_id, arm, 0.0) for arm in answer.arms))
    assert (await worker.learn()).learned == 9_000
    assert max(operation[4] for each in watched.transactions for operation in each if operation[0] == op.REMOVE) < 5_000


async def test_pieces_go_with_their_part_of_the_log(store):
    worker = Worker(store)
    await worker.manager.configure(PLACEMENT, {"retention_megabytes": 4})
    for turn in range(5):
        await worker.teach([turn % 2], context=LARGE)
    assert 3_000_000 < await stored_piece_bytes(store) < 7_000_000
    assert len(await worker.exported()) == await stored_piece_bytes(store) // 3_000_000


async def test_a_repeat_and_a_dropped_decision_leave_no_pieces(store):
    worker = Worker(store)
    await worker.manager.configure(PLACEMENT, {"missing_reward": None})
    for _ in range(3):
        await worker.recommend(context=MEDIUM, decision_id="own")
    assert await stored_piece_bytes(store) < 110_000
    await worker.manager.configure(PLACEMENT, {"reward_window_seconds": 0.001})
    await asyncio.sleep(0.01)
    assert (await worker.learn()).dropped == 1
    assert await store.read(op.count(KEYS.pieces)) == [0]


async def test_the_pieces_of_a_write_that_was_cut_short_are_swept_but_not_those_of_a_waiting_decision(store):
    worker = Worker(store)
    waits = await worker.recommend(context=MEDIUM)
    header = worker.groups.copies[KEYS.id].stored_header
    decision, stored = await stored_decision(store), b"x" * 500_000
    await pieces.write(store, KEYS, header, first_key_at(1), decision, stored, urgent=False)
    unneeded = await store.read(*pieces.get_unneeded(KEYS, b"", b"\xff"))
    await pieces.sweep(store, KEYS, *unneeded)
    assert 100_000 < await stored_piece_bytes(store) < 110_000

    await pieces.write(store, KEYS, header, first_key_at(1), decision, stored, urgent=False)
    await worker.reward(waits, 1)
    await worker.teach([0], context=LARGE)
    assert 3_100_000 < await stored_piece_bytes(store) < 3_200_000


async def stored_decision(store):
    ((member,),) = await store.read(op.members(KEYS.decisions))
    return decode_decision(member)


async def test_a_stub_whose_pieces_have_gone_is_dropped_and_does_not_stop_its_group(store):
    worker = Worker(store)
    await worker.answer([1], context=MEDIUM)
    await store.run([op.delete(KEYS.pieces)])
    group = await worker.teach([0])
    assert (group.learned, group.dropped, group.damage) == (1, 1, None)


async def test_a_backup_has_the_pieces_of_logged_and_waiting_decisions(store):
    worker = Worker(store)
    await worker.teach([1, 0], context=MEDIUM)
    await worker.answer([1], context=MEDIUM)
    await back_up(store, file := BytesIO())
    await restore(store, file, replace=True)
    restored = Worker(store)
    assert (await restored.learn()).learned == 3
    assert [row["context"] for row in await restored.exported()] == [MEDIUM] * 3


async def test_history_is_bounded_with_its_registered_items(store, monkeypatch):
    worker = Worker(watched := Watched(store))
    await register(worker, {str(arm): MEDIUM for arm in range(10)})
    slate = {"candidates": list(range(10)), "rewards": [1] * 10}
    monkeypatch.setattr(limits, "HISTORY_BYTES", 5_500_000)
    with pytest.raises(InvalidInputError, match="the first 5 would fit"):
        await worker.importer.add(PLACEMENT, history([slate] * 10_000))
    assert await worker.inspector.summaries() == []
    assert (await worker.importer.add(PLACEMENT, history([slate] * 5))).stored == 5
    assert (await worker.importer.add(PLACEMENT, history([slate] * 5))).repeated == 5
    assert await stored_piece_bytes(store) < 5_500_000
    assert max(watched.sizes) < MOST_BYTES


async def fail():
    raise UnavailableError("the store failed")


@pytest.mark.parametrize(("size", "stragglers"), [(30_000, 20), (10_000, 60)])
async def test_stragglers_that_fill_a_read_hold_nothing_up(store, size, stragglers):
    worker, context = Worker(store), {"text": "x" * size}
    await worker.teach([0, 1] * 20, context=context)
    for _ in range(stragglers):
        await worker.recommend(context=context)
    assert (await worker.teach([0, 1] * 60, context=context)).learned == 160


async def test_an_idle_group_is_visited_for_the_pieces_of_a_page_that_failed(store, monkeypatch):
    worker = Worker(once_before(store, op.ADD, KEYS.decisions, fail))
    await worker.manager.configure(PLACEMENT, {"reward_window_seconds": 0.01})
    assert not (await worker.recommend(context=MEDIUM)).recorded
    assert (await worker.learner.visit(KEYS)).due
    assert await stored_piece_bytes(store)
    monkeypatch.setattr("denband.serving.train.sweeping.AFTERLIFE_SECONDS", 0)
    await asyncio.sleep(0.02)
    assert (await Worker(store).learner.visit(KEYS)).due is None
    assert not await stored_piece_bytes(store)


async def test_a_sweep_that_was_cut_short_is_finished_by_the_next_worker(store):
    worker = Worker(store)
    await worker.teach([0, 1] * 5, context=MEDIUM)
    await worker.teach([0])
    await worker.manager.configure(PLACEMENT, {"retention_megabytes": 0.0001})
    with pytest.raises(UnavailableError):
        await Worker(once_before(store, op.REMOVE_RANGE, KEYS.pieces, fail)).learn()
    await Worker(store).learn()
    assert not await stored_piece_bytes(store)


async def test_a_backup_leaves_out_the_pieces_of_a_page_that_came_too_late_for_it(store):
    worker = Worker(store)
    await worker.teach([1], context=MEDIUM)
    racing = once_before(store, op.SOME_MEMBERS, KEYS.pieces, lambda: worker.recommend(context=LARGE))
    await back_up(racing, file := BytesIO())
    await restore(store, file, replace=True)
    assert 100_000 < await stored_piece_bytes(store) < 110_000


@pytest.mark.parametrize("store", ["redis"], indirect=True)
async def test_a_store_that_fills_keeps_no_part_of_a_page_and_repeats_an_own_ids_answer(store, own_redis):
    worker, arms = Worker(store), list(range(50))
    first = await worker.recommend(arms, context=MEDIUM, decision_id="own")
    own_redis.call("CONFIG", "SET", "maxmemory", own_redis.call("INFO", "memory")["used_memory"] + 2_500_000)
    assert not (await worker.recommend(context=LARGE)).recorded
    assert await stored_piece_bytes(store) < 110_000
    own_redis.call("CONFIG", "SET", "maxmemory", 1)
    assert await worker.recommend(arms, context=MEDIUM, decision_id="own") == first


async def test_an_overlong_id_in_history_is_named(store):
    worker = Worker(store)
    await register(worker, {"a": {"price": 1}})
    with pytest.raises(InvalidInputError, match=r"decisions\[0\].candidates\[1\].id"):
        await worker.importer.add(PLACEMENT, history([{"candidates": ["a", "y" * 70_000], "rewards": [1, 0]}]))
