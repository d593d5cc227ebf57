"""A pool's life in the store. Workers take each step when a test tells them to."""

import asyncio
import tracemalloc
from contextlib import suppress
from io import BytesIO
from random import Random

import pytest

from denband.errors import UnavailableError, UnreadableStateError
from denband.features.item import Item
from denband.models.sharing.blend import POOL_EXPERT
from denband.models.sharing.trust import THIN
from denband.serving.backup.backing_up import back_up
from denband.serving.backup.restoring import restore
from denband.serving.requests import History, PastDecision
from denband.serving.sharing import following, forwarding, sampling, seeding
from denband.serving.state import log, pieces
from denband.serving.state.keys import REGISTRY, keys_named, placement_id, pool_keys
from denband.serving.state.log import Outcomes, Settled
from denband.serving.state.waiting import Decision
from denband.store import codec
from denband.store import operations as op
from loadtest.chaos.audit import equals_undisturbed, pool_equals_undisturbed
from tests.support.inprocess import PLACEMENT, Intercepted, Worker, once_before

ID = placement_id(PLACEMENT)
POOL = pool_keys(ID)
ARMS = ["boots", "cap", "scarf"]


pytestmark = pytest.mark.usefixtures("fresh_pools")


class Sharer(Worker):
    async def like(self, group, liked, rounds=10, arms=ARMS, **fields):
        """Show each arm this often, and click only one."""
        for arm in arms:
            await self.answer([float(arm == liked)] * rounds, group=group, candidates=[arm], **fields)
        await self.learn(group)

    async def share(self):
        """A round of all that concerns the pool."""
        await self.pools.current(ID)
        await self.seeder.round()
        await self.forwarder.round()
        await self.learner.visit(POOL)

    async def means(self, group="new", arms=ARMS, **fields):
        answer = await self.recommend(arms, group=group, deferred=True, **fields)
        return {ranked.id: ranked.mean for ranked in answer.ranking}

    async def prefers(self, arm, group="new", arms=ARMS, **fields):
        means = await self.means(group, arms, **fields)
        return all(means[arm] > mean + 0.2 for other, mean in means.items() if other != arm)


async def sharing(store):
    """A worker whose groups `us` and `uk` like caps, and have a pool."""
    worker = Sharer(store)
    await worker.like("us", "cap")
    await worker.like("uk", "cap")
    await worker.share()
    return worker


async def pooled(store):
    """The outcomes in the pool's log."""
    entries = [record.entry async for record in log.records(store, POOL, 0, 2**62)]
    return [settled for entry in entries if isinstance(entry, Outcomes) for settled in entry.settled]


async def stored(store, keys):
    """All the bytes that are kept under a group's keys."""
    values = await store.read(*map(op.get, keys.values))
    sets = await store.read(*map(op.members, keys.sets), op.members(keys.summaries, keys.id, op.after(keys.id)))
    return b"".join([*filter(None, values), *(member for members in sets for member in members)])


async def test_one_group_has_no_pool_and_a_second_starts_from_it(store):
    worker = Sharer(store)
    await worker.like("us", "cap")
    await worker.share()
    assert not await stored(store, POOL)
    await worker.means()
    await worker.share()
    assert await worker.prefers("cap")
    assert await Sharer(store).prefers("cap", "another")
    assert sorted(each.group for each in await worker.inspector.summaries()) == ["another", "new", "us"]


async def test_each_reward_reaches_the_pool_once_from_any_worker_or_an_import(store):
    first, second = await sharing(store), Sharer(store)
    await first.like("us", "cap", 2)
    await second.like("fr", "hat", 10, ["hat"])
    await second.importer.add(PLACEMENT, History([PastDecision(["boots"], [0.0], "de")] * 4))
    await asyncio.gather(first.share(), second.share())
    outcomes = await pooled(store)
    assert len({each.key for each in outcomes}) == len(outcomes) == 60 + 6 + 10 + 4
    assert await first.prefers("hat", "uk", ["boots", "hat"])
    assert await pool_equals_undisturbed(first, PLACEMENT)


async def test_a_flood_is_cut_to_the_budget_and_leaves_room_for_a_thin_group(store, monkeypatch):
    monkeypatch.setattr(forwarding, "COST_A_SECOND", 200.0)
    worker = await sharing(store)
    worker.forwarder._rng = Random(0)
    await worker.like("flood", "cap", 150)
    await worker.like("thin", "cap", 1)
    await worker.share()
    groups = [each.group for each in (await pooled(store))[60:]]
    assert groups.count("thin") == 3
    assert 10 < groups.count("flood") < 100


async def test_a_reward_that_is_waited_for_is_in_the_next_answer(store):
    worker = await sharing(store)
    before = await worker.means()
    decision = await worker.recommend(["boots"], group="fr")
    attached = await worker.rewarder.attach(decision.decision_id, None, 1.0)
    assert [each.status for each in await worker.confirmer.learned([attached])] == ["learned"]
    assert (await worker.means("fr"))["boots"] > before["boots"]


async def test_a_large_decision_is_shared_without_its_other_candidates(store):
    worker = await sharing(store)
    await worker.manager.configure(PLACEMENT, {"keep_candidates": True})
    await worker.teach([1.0], "fr", candidates=[f"{number:0100}" for number in range(500)])
    await worker.share()
    last = (await pooled(store))[-1]
    assert (last.group, last.decision.others, last.decision.piece_bytes) == ("fr", None, 0)


async def test_a_thin_group_stores_little_and_ranks_alone_once_the_pool_has_gone(store):
    worker, context = await sharing(store), {f"feature{number}": f"value{number}" for number in range(8)}
    await worker.like("fr", "scarf", THIN // 3, context=context)
    keys = keys_named(PLACEMENT, "fr")
    assert len(await stored(store, keys)) < 20_000
    assert (await worker.ensembles.current(keys)).backlog
    assert await equals_undisturbed(worker, PLACEMENT, "fr")

    await worker.manager.configure(PLACEMENT, {"sharing": False})
    assert not await stored(store, POOL)
    assert await Sharer(store).prefers("scarf", "fr", context=context)
    assert len(set((await worker.means()).values())) == 1
    await worker.manager.configure(PLACEMENT, {"sharing": True})
    await worker.share()
    assert len(await pooled(store)) == 60 + THIN // 3 * 3


async def test_a_group_that_grows_learns_all_it_had_put_off(store):
    worker = await sharing(store)
    for _ in range(3):
        await worker.like("fr", "scarf")
        assert await equals_undisturbed(worker, PLACEMENT, "fr")
    assert (await worker.ensembles.current(keys_named(PLACEMENT, "fr"))).model.learned == 90


async def test_a_group_that_the_pool_alone_ranks_for_stores_no_scorer_but_has_one_when_the_pool_goes(store):
    worker, keys = await sharing(store), keys_named(PLACEMENT, "fr")
    for _ in range(22):
        await worker.like("fr", "cap", 1)
        await worker.share()
    ensemble = await worker.ensembles.current(keys)
    assert (ensemble.model.learned, ensemble.trust.weight) == (THIN + 2, 1)
    assert (await Sharer(store).groups.refresh(keys, urgent=False)).scorer is None
    await worker.manager.configure(PLACEMENT, {"sharing": False})
    assert await Sharer(store).prefers("cap", "fr")


@pytest.mark.parametrize("cause", ["out of reach", "events"])
async def test_a_group_stores_its_scorer_while_its_pool_cannot_stand_in_for_it(store, cause):
    is_cut_off, keys = False, keys_named(PLACEMENT, "fr")

    async def cut_off(operations):
        if is_cut_off and operations[0][1] == POOL.header:
            raise UnavailableError("the pool's shard is down")

    worker = await sharing(Intercepted(store, cut_off))
    if cause == "events":
        await worker.manager.configure(PLACEMENT, {"events": {"click": {"weight": 1, "default": True}}})
        for group in "us", "uk":
            await worker.like(group, "cap", 1)
        await worker.share()
        await worker.share()
    for _ in range(22):
        await worker.like("fr", "cap", 1)
        await worker.share()
    await worker.answer([1.0], group="fr", candidates=["cap"])
    is_cut_off = cause == "out of reach"
    await worker.learner.visit(keys)
    assert (await worker.ensembles.current(keys)).trust.weight == 1
    assert (await Sharer(store).groups.refresh(keys, urgent=False)).scorer is not None


async def test_a_thin_groups_model_survives_a_change_of_policy(store):
    worker, keys = await sharing(store), keys_named(PLACEMENT, "fr")
    await worker.like("fr", "scarf")
    for policy in ("linucb", "denband-auto"):
        await worker.manager.configure(PLACEMENT, {"policy": policy})
        await worker.switcher.switch(keys)
        await worker.share()
        assert bool(await stored(store, POOL)) == (policy == "denband-auto")
        assert (await worker.ensembles.current(keys)).model.learned == 30


async def test_forgetting_a_group_removes_what_it_taught_even_from_other_workers_outboxes(store):
    worker, other = await sharing(store), Sharer(store)
    await worker.like("private", "secret", 10, ["secret"])
    await worker.share()
    await other.like("private", "secret", 10, ["secret"])
    assert b"secret" in await stored(store, POOL)
    await worker.manager.forget_group(PLACEMENT, "private")
    assert b"secret" not in await stored(store, POOL)
    await worker.share()
    await other.share()
    assert {each.group for each in await pooled(store)} == {"us", "uk"}
    assert await other.prefers("cap")


async def test_a_group_that_is_forgotten_during_seeding_is_not_in_the_pool(store):
    worker = Sharer(store)
    for group in ("us", "uk", "private"):
        await worker.like(group, "cap")

    async def forget():
        await worker.manager.forget_group(PLACEMENT, "private")

    seeder = Sharer(once_before(store, op.REQUIRE_VALUE, POOL.progress, forget))
    await seeder.sync()
    await seeder.share()
    assert {each.group for each in await pooled(store)} == {"us", "uk"}


async def test_a_seeding_that_was_cut_short_is_done_again(store, monkeypatch):
    async def die():
        raise UnavailableError("killed")

    dying = Sharer(once_before(store, op.REQUIRE_VALUE, POOL.progress, die))
    await dying.like("us", "cap")
    await dying.like("uk", "cap")
    await dying.share()
    monkeypatch.setattr(seeding, "CLOSED_SECONDS", -1)
    worker = Sharer(store)
    assert await worker.prefers("cap", "us")
    await worker.share()
    assert await worker.prefers("cap")


@pytest.mark.parametrize("key", [POOL.header, POOL.progress, POOL.scorer], ids=["header", "progress", "scorer"])
async def test_a_damaged_pool_stops_no_group_and_is_replaced(store, key, monkeypatch):
    monkeypatch.setattr(seeding, "CLOSED_SECONDS", -1)
    worker = await sharing(store)
    await store.run([op.delete(key), op.put(key, b"damage")])
    await worker.like("us", "cap", 1)
    with suppress(UnreadableStateError):
        await worker.share()
    await worker.share()
    assert len(await pooled(store)) == 63
    assert await worker.prefers("cap")


async def test_a_pool_that_stalls_holds_up_no_page(store, monkeypatch):
    monkeypatch.setattr(following, "PATIENCE_SECONDS", 0.01)
    await (await sharing(store)).like("fr", "scarf")

    async def stall(operations):
        if operations[0][1] == POOL.header:
            await asyncio.sleep(60)

    worker = Sharer(Intercepted(store, stall))
    async with asyncio.timeout(5):
        assert await worker.prefers("scarf", "fr")
        assert (await worker.teach([1.0], "fr", candidates=ARMS)).learned == 31
    await worker.pools.aclose()


async def test_an_explanation_names_the_pool_and_agrees_with_the_ranking(store):
    worker = await sharing(store)
    best = (await worker.recommend(ARMS, group="us", explain=True)).ranking[0]
    (audit,) = best.explanation["experts"]
    assert (audit["expert"], audit["weight"]) == (POOL_EXPERT, 1)
    assert audit["mean"] - audit["error"] == pytest.approx(best.mean, abs=1e-4)
    assert {"id=cap", "id=cap × group=us"} <= {each["feature"] for each in best.explanation["features"]}


async def test_a_backup_has_the_pool_and_deleting_the_placement_does_not_leave_it(store):
    worker = await sharing(store)
    means = await worker.means("us")
    file = BytesIO()
    assert (await back_up(store, file)).groups == 2
    await worker.manager.forget_placement(PLACEMENT)
    assert not await stored(store, POOL)
    await restore(store, file, replace=True)
    assert await Sharer(store).means("us") == means


async def test_a_restore_erases_a_pool_that_the_backup_lacks(store):
    await Sharer(store).like("us", "scarf")
    await back_up(store, file := BytesIO())
    await sharing(store)
    await restore(store, file, replace=True)
    assert not await stored(store, POOL)


async def test_a_pool_is_not_seeded_over_while_it_is_being_restored(store):
    worker = await sharing(store)
    await back_up(store, file := BytesIO())

    async def serve():
        await worker.pools.current(ID)
        await worker.seeder.round()

    await restore(once_before(store, op.ADD, POOL.log, serve), file, replace=True)
    await worker.like("fr", "hat", 10, ["hat"])
    await worker.share()
    assert await Sharer(store).prefers("hat", "uk", ["boots", "hat"])


async def test_a_restore_over_damaged_settings_leaves_no_pool_of_the_placements_it_replaces(store):
    await Sharer(store).sync()
    await back_up(store, file := BytesIO())
    await sharing(store)
    await store.run([op.put(REGISTRY, b"damage")])
    await restore(store, file, replace=True)
    assert not await stored(store, POOL)


async def test_outcomes_that_wait_for_a_pool_keep_no_more_memory_than_is_allowed(store, monkeypatch):
    monkeypatch.setattr(forwarding, "MOST_PENDING_BYTES", 2**16)
    worker = await sharing(store)
    header = await worker.forwarder.address(keys := keys_named(PLACEMENT, "us"))
    tracemalloc.start()
    try:
        for number in range(1_000):
            others = [(f"{number}-{other}", None) for other in range(50)]
            decision = Decision([f"{number}"], [None], None, [1.0], "live", others=others)
            worker.forwarder.add(header, keys, "us", number, [Settled(number.to_bytes(12), decision, [1.0])])
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2 * forwarding.MOST_PENDING_BYTES


def test_a_large_slate_is_charged_about_what_it_costs_before_its_pieces_are_read():
    context = Item.of({f"feature{number}": f"value{number:020}" for number in range(1_000)}, "context").stored
    decision = Decision([f"{slot}" for slot in range(50)], [None] * 50, context, [1.0] * 50, "live")
    stub = pieces.stub_of(decision, codec.encode(decision))
    whole_cost, stub_cost = (sampling.cost_of(Settled(b"", each, [0.0] * 50)) for each in (decision, stub))
    assert whole_cost / 5 < stub_cost < whole_cost * 5


async def test_rewards_that_are_waited_for_queue_no_work_behind_a_slow_pool(store, monkeypatch):
    monkeypatch.setattr("denband.serving.rewards.confirming.POOL_SECONDS", 0)
    worker = await sharing(store)
    async with worker.ensembles.lock(POOL):
        for _ in range(10):
            decision = await worker.recommend(["boots"], group="fr")
            await worker.confirmer.learned([await worker.rewarder.attach(decision.decision_id, None, 1.0)])
        teaching = list(worker.confirmer._teaching)
    await asyncio.gather(*teaching)
    assert len(teaching) == 2
    assert (await worker.ensembles.current(POOL)).summary.learned == 70


async def test_a_thin_groups_page_without_a_pool_does_not_wait_long_for_its_learner(store, monkeypatch):
    monkeypatch.setattr("denband.serving.decide.blending.PATIENCE_SECONDS", 0.01)
    worker, keys = await sharing(store), keys_named(PLACEMENT, "fr")
    await worker.like("fr", "scarf")
    await worker.manager.configure(PLACEMENT, {"sharing": False})
    async with worker.ensembles.lock(keys), asyncio.timeout(5):
        assert (await worker.recommend(ARMS, group="fr")).recorded
    # The scorer is made as soon as the lock is free, and so before this has its turn.
    await worker.ensembles.current(keys)
    assert worker.groups.copies[keys.id].scorer
    assert await worker.prefers("scarf", "fr")


async def test_a_pool_that_is_seeded_just_as_sharing_ends_does_not_stay(store):
    worker = Sharer(store)
    await worker.like("us", "cap")
    await worker.like("uk", "cap")

    async def end_sharing():
        await worker.manager.configure(PLACEMENT, {"sharing": False})

    seeder = Sharer(once_before(store, op.REQUIRE_VALUE, POOL.header, end_sharing))
    await seeder.sync()
    await seeder.share()
    await seeder.seeder.round()
    assert not await stored(store, POOL)
