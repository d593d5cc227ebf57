"""What an operator changes: settings, and the forgetting or repair of groups and placements."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from denband.errors import NotFoundError, UnreadableStateError
from denband.serving.admin.repairing import Repair, Repaired
from denband.serving.decision_ids import KeyClock
from denband.serving.events.pointers import retract_pointers
from denband.serving.groups import Groups
from denband.serving.pacing import Turn, for_each
from denband.serving.requests import no_group
from denband.serving.sharing.replacing import Replacer
from denband.serving.sharing.seeding import Seeder
from denband.serving.state import own_ids, pools, retractions, schedule, summaries
from denband.serving.state.keys import GroupKeys, keys_named, placement_id, pool_keys
from denband.serving.state.metrics import erase_totals
from denband.serving.state.placements import Placement, Placements, Settings
from denband.serving.train.learner import Learner
from denband.store.interface import Store

# A group follows these only when it is visited.
_NEED_A_VISIT = (
    "policy",
    "parameters",
    "events",
    "reward_window_seconds",
    "retention_megabytes",
    "retention_days",
    "late_events_megabytes",
)
_NEED_A_NEW_POOL = ("policy", "parameters", "events", "sharing")

log = logging.getLogger("denband")


class Manager:
    def __init__(
        self,
        store: Store,
        placements: Placements,
        groups: Groups,
        learner: Learner,
        seeder: Seeder,
        replacer: Replacer,
        clock: KeyClock,
        propagated: Callable[[], Awaitable[None]],
    ) -> None:
        """`propagated` waits until every healthy worker has seen a change to the registry."""
        self._store, self._placements, self._groups = store, placements, groups
        self._learner, self._seeder, self._replacer = learner, seeder, replacer
        self._clock, self._propagated = clock, propagated

    async def settings(self, placement: str) -> Settings:
        await self._placements.sync()
        return self._placements.settings(placement_id(placement))

    async def configure(self, placement: str, changes: dict[str, Any]) -> Settings:
        new = (await self._placements.configure(placement, changes)).settings
        await self._propagated()
        if not new.shares:
            await self._seeder.erase(placement_id(placement))
        elif changes.keys() & _NEED_A_NEW_POOL:
            self._seeder.ask(placement_id(placement))
        # Even if nothing changed, since this may repeat a call that failed before it had woken every group.
        if changes.keys() & _NEED_A_VISIT:
            await self._for_each_group(placement, lambda keys: self._store.run(schedule.wake_even_if_full(keys)))
            await self._store.run(schedule.wake_even_if_full(pool_keys(placement_id(placement))))
        return new

    async def forget_group(self, placement: str, group: str) -> None:
        """If the call is cut short after the group has gone, its debt makes another worker replace the pool."""
        keys = keys_named(placement, group)
        exists = await self._store.read(summaries.exists(keys)) != [0]
        if exists:
            await self._retract_own_ids(keys)
        existed = await self._groups.forget(keys, pools.add_debt(keys, self._clock.next()) if exists else None)
        await self._replacer.pay_debts(keys.placement)
        await self._propagated()
        if not existed:
            raise no_group(placement, group)

    async def forget_placement(self, placement: str) -> None:
        """The settings go last, so that a call that is cut short can be made again."""
        its_id = placement_id(placement)
        await self._placements.sync()
        had_groups = await self._for_each_group(placement, self._groups.forget)
        if not had_groups and its_id not in self._placements.by_id:
            raise NotFoundError(f"there is no placement {placement!r}")
        await self._seeder.erase(its_id)
        await retractions.erase(self._store, its_id)
        await own_ids.erase_claims(self._store, its_id)
        # Only events leave pointers, and declaring them raises the revision.
        if self._placements.get(its_id).policy_revision:
            await own_ids.erase_pointers(self._store, its_id)
        await erase_totals(self._store, its_id)
        await self._placements.remove(placement)
        await self._propagated()
        # Pages that came meanwhile made groups under the old settings.
        await self._for_each_group(placement, self._groups.forget)
        await self._seeder.erase(its_id)

    async def repair(self, placement: str, group: str) -> Repaired:
        await self._placements.sync()
        keys = keys_named(placement, group)
        known = self._placements.by_id.get(keys.placement) or Placement(placement)
        repaired = await Repair(self._store, known, group, self._clock).run()
        if repaired.discarded:
            log.warning("Repaired group %r of placement %r, discarding %s", group, placement, repaired.discarded)
        await self._learner.visit(keys)
        return repaired

    async def _retract_own_ids(self, keys: GroupKeys) -> None:
        """Those of a group that is about to be forgotten, which it can be even if it is damaged."""
        window = self._placements.settings(keys.placement).longest_window
        async for claims in own_ids.claims_where(self._store, lambda expiry: expiry.group == keys.id):
            await own_ids.retract_claims(self._store, claims, window, keep_held=True)
        with suppress(UnreadableStateError):
            await retract_pointers(self._store, keys, lambda _: True, window, Turn())

    async def _for_each_group(self, placement: str, action: Callable[[GroupKeys], Awaitable[object]]) -> int:
        """Returns how many there were."""
        count = 0
        async for listed in summaries.groups(self._store, placement_id(placement)):
            count += len(listed)
            await for_each(listed, action)
        return count
