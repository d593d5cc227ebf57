"""A placement that reaches a limit is still answered, and harms no other."""

import pytest

from denband import limits
from denband.errors import InvalidInputError
from denband.store import operations as op
from tests.support.inprocess import KEYS, PLACEMENT, Intercepted, Worker


async def test_too_many_groups_harm_only_their_own_placement_and_one_call_cleans_up(store, monkeypatch, caplog):
    monkeypatch.setattr(limits, "GROUPS", 100)
    worker = Worker(store)
    answers = [await worker.recommend(group=f"user-{number}") for number in range(105)]
    assert [answer.recorded for answer in answers] == [True] * 100 + [False] * 5
    assert caplog.text.count("already has 100 groups") == 1
    assert (await worker.recommend(group="user-0")).recorded
    assert (await worker.recommend(placement="other", group="new")).recorded

    await worker.manager.forget_placement(PLACEMENT)
    assert [summary.placement for summary in await worker.inspector.summaries()] == ["other"]
    assert (await worker.recommend(group="user-104")).recorded


async def test_mistyped_placements_are_answered_and_can_be_removed(store, monkeypatch):
    monkeypatch.setattr(limits, "PLACEMENTS", 3)
    worker = Worker(store)
    assert [(await worker.recommend(placement=name)).recorded for name in "abcd"] == [True, True, True, False]
    with pytest.raises(InvalidInputError, match="3 placements"):
        await worker.manager.configure("d", {"epsilon": 0.1})
    await worker.manager.forget_placement("b")
    assert (await worker.recommend(placement="d")).recorded


async def test_groups_that_come_and_go_are_not_counted_for_each_new_one(store):
    counts = []

    async def note_count(operations):
        if operations == (op.count(KEYS.summaries, KEYS.placement, op.after(KEYS.placement)),):
            counts.append(operations)

    worker = Worker(Intercepted(store, note_count))
    for number in range(20):
        assert (await worker.recommend(group=f"user-{number}")).recorded
        await worker.manager.forget_group(PLACEMENT, f"user-{number}")
    assert len(counts) == 1
