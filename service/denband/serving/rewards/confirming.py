"""`?wait=true`: learn rewards now if the rule allows, so that this worker's next answer reflects them."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from itertools import compress

from denband.answers import Receipt
from denband.errors import UnavailableError, UnreadableStateError
from denband.serving.pacing import cancel_all, chunks
from denband.serving.rewards.rewarding import Attached
from denband.serving.sharing.following import Pools
from denband.serving.sharing.forwarding import Forwarder, is_small
from denband.serving.state import waiting
from denband.serving.state.events import late
from denband.serving.state.keys import GroupKeys, group_keys, pool_keys
from denband.serving.state.placements import Placements
from denband.serving.train.learner import Learner
from denband.store.interface import Store

LEARNED = Receipt("learned")
# Visits that settle none of the rewards that are waited for.
MOST_VISITS = 20
CHECKED_AT_ONCE = 256
# A pool that takes longer goes on learning after the answer.
POOL_SECONDS = 0.25


class Confirmer:
    def __init__(
        self, store: Store, placements: Placements, learner: Learner, pools: Pools, forwarder: Forwarder
    ) -> None:
        self._store, self._placements, self._learner = store, placements, learner
        self._pools, self._forwarder = pools, forwarder
        # The placement of each task that teaches a pool, and each placement's task that has yet to begin.
        self._teaching: dict[asyncio.Task[None], bytes] = {}
        self._queued: dict[bytes, asyncio.Task[None]] = {}

    async def aclose(self) -> None:
        await cancel_all(self._teaching)

    async def learned(self, attached: list[Attached]) -> list[Receipt]:
        """Each reward's receipt, which says that it is learned or why it is not."""
        by_group: defaultdict[bytes, set[bytes]] = defaultdict(set)
        for each in attached:
            if each.keys:
                by_group[each.keys.id].add(each.key)
        reasons = {b"": "its decision has not arrived yet"}
        for group, decisions in by_group.items():
            try:
                reasons |= await self._learn(group_keys(group), decisions)
                reasons |= await self._unlogged_events(group_keys(group), sorted(decisions))
            except (UnavailableError, UnreadableStateError) as error:
                reasons |= dict.fromkeys(decisions, f"it is stored, but cannot be learned now: {error}")
        await self._teach_pools({group_keys(group).placement for group in by_group})
        return [_receipt(each.receipt, reasons.get(each.key)) for each in attached]

    async def _teach_pools(self, placements: set[bytes]) -> None:
        """The next answer may be a pool's. A large one is too costly to publish for one reward."""
        if tasks := [self._next_teaching(each) for each in placements if self._is_quick(each)]:
            await asyncio.wait(tasks, timeout=POOL_SECONDS)

    def _next_teaching(self, placement: bytes) -> asyncio.Task[None]:
        """Callers share it, since it may outlast them, and tasks would otherwise pile up behind a slow pool."""
        if placement not in self._queued:
            earlier = [task for task, taught in self._teaching.items() if taught == placement]
            task = self._queued[placement] = asyncio.create_task(self._teach_pool(placement, earlier))
            self._teaching[task] = placement
            task.add_done_callback(self._teaching.pop)
        return self._queued[placement]

    def _is_quick(self, placement: bytes) -> bool:
        copy = self._pools.last_known(placement)
        return copy is not None and not copy.header.damage and is_small(copy) and self._pools.is_reachable(placement)

    async def _teach_pool(self, placement: bytes, earlier: list[asyncio.Task[None]]) -> None:
        if earlier:
            await asyncio.wait(earlier)
        del self._queued[placement]
        with suppress(UnavailableError, UnreadableStateError):
            await self._forwarder.deliver(placement)
            await self._learner.visit(pool_keys(placement))

    async def _learn(self, keys: GroupKeys, decisions: set[bytes]) -> dict[bytes, str]:
        """Visit the group, and say why each of these decisions that still waits does so."""
        visits_left = MOST_VISITS
        while visits_left:
            visit = await self._learner.visit(keys)
            if visit is None:
                return dict.fromkeys(decisions, "its group has been forgotten")
            unsure = decisions - visit.settled_keys()
            visits_left -= unsure == decisions
            decisions = await self._still_waiting(keys, sorted(unsure))
            if decisions != unsure:
                # Another visit settled some, perhaps after this one had looked.
                await self._learner.visit(keys)
            if not decisions:
                return {}
            if visit.due != 0:
                return await self._hindrances(keys, sorted(decisions))
        return dict.fromkeys(decisions, "the group's learner is still working through earlier rewards")

    async def _still_waiting(self, keys: GroupKeys, decisions: list[bytes]) -> set[bytes]:
        found = []
        for chunk in chunks(decisions, CHECKED_AT_ONCE):
            found += await self._store.read(*(waiting.is_waiting(keys, key) for key in chunk))
        return {key for key, is_waiting in zip(decisions, found, strict=True) if is_waiting}

    async def _unlogged_events(self, keys: GroupKeys, decisions: list[bytes]) -> dict[bytes, str]:
        reasons: dict[bytes, str] = {}
        for chunk in chunks(decisions if self._placements.settings(keys.placement).events else [], CHECKED_AT_ONCE):
            found = await self._store.read(*(late.has_arrival(keys, key) for key in chunk))
            reasons |= dict.fromkeys(compress(chunk, found), "late events wait for a retraction or another learner")
        return reasons

    async def _hindrances(self, keys: GroupKeys, decisions: list[bytes]) -> dict[bytes, str]:
        window = self._placements.settings(keys.placement).waiting_seconds
        rule = f"a group learns in decision order, and a decision may wait {window:g} seconds for its rewards"
        (earlier,) = await self._store.read(waiting.count_decisions(keys, b"", decisions[0], limit=1))
        reasons = dict.fromkeys(decisions, f"earlier decisions are unsettled: {rule}")
        if not earlier:
            reasons[decisions[0]] = f"other slots or events are unanswered: {rule}"
        return reasons


def _receipt(receipt: Receipt, reason: str | None) -> Receipt:
    if reason and receipt.status != "rejected":
        return Receipt(receipt.status, reason)
    return LEARNED if receipt.status == "accepted" else receipt
