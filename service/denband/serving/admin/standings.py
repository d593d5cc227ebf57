"""Who wins in a group or a placement. It reads counts, the ends of logs and serving copies, but no checkpoint."""

import time
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import Protocol

from denband import limits
from denband.errors import NotFoundError, UnreadableStateError
from denband.evaluation.arms.counts import ArmCounts
from denband.evaluation.arms.standings import LISTED, Standings
from denband.features.item import Item
from denband.models.events.blend import AnyBlend, EventsBlend
from denband.models.sharing.blend import Blend
from denband.serving import pacing
from denband.serving.admin.asking import GROUPS_ASKED, AskedGroup, ask
from denband.serving.admin.inspecting import Inspector
from denband.serving.admin.totals import Totals, busiest
from denband.serving.catalogue import Catalogue
from denband.serving.groups import Groups, ServingCopy
from denband.serving.state import log
from denband.serving.state.groups import PROGRESS
from denband.serving.state.keys import GroupKeys, keys_named, placement_id
from denband.serving.state.log import Outcomes, Settled
from denband.serving.state.placements import Placements
from denband.serving.state.published import ARMS
from denband.serving.state.summaries import Summary
from denband.store.interface import Store

# Of the logs of all the groups that are asked.
LOG_BYTES = 2**18
# In microseconds: for each stored byte of counts, and for asking the models.
_ADDING_BYTE_COST = 0.05
_ASKING_COST = 100_000


class Blending(Protocol):
    def __call__(
        self, keys: GroupKeys, group: str, copy: ServingCopy | None, *, try_store: bool
    ) -> Awaitable[Blend]: ...


class StandingsReader:
    def __init__(
        self,
        store: Store,
        placements: Placements,
        inspector: Inspector,
        groups: Groups,
        catalogue: Catalogue,
        blend: Blending,
    ) -> None:
        self._store, self._placements, self._inspector = store, placements, inspector
        self._groups, self._catalogue, self._blend = groups, catalogue, blend
        self.totals = Totals(store, "arms", ArmCounts, self._added_up)

    async def read(self, placement: str, of_groups: list[Summary]) -> Standings:
        """Of one group, or of all the placement's."""
        groups = [each for each in of_groups if each.learned]
        total, asked = await self.totals.for_reader(placement, groups), await busiest(groups, GROUPS_ASKED)
        sources = [source for each in asked if (source := await self._source(each, LOG_BYTES // len(asked)))]
        items = await self._registered(placement_id(placement), [arm for arm, _ in total.value.leaders(LISTED)])
        return await pacing.run(_ASKING_COST, ask, total, len(groups), sources, items, pacing.with_pauses)

    async def _added_up(self, groups: list[Summary]) -> ArmCounts:
        total, now = ArmCounts(), time.time()
        async for stored in self._inspector.values(ARMS, groups):
            cost = _ADDING_BYTE_COST * sum(len(value) for _, value in stored)
            decoded = (counts for _, counts in self._inspector.decoded(ARMS.decode, "counts", stored))
            await pacing.run(cost + total.size, total.absorb, decoded, now)
        await pacing.run(total.size, total.compact)
        return total

    async def _source(self, group: Summary, log_bytes: int) -> AskedGroup | None:
        """None if the group is damaged, or has just been forgotten."""
        keys = keys_named(group.placement, group.group)
        with suppress(NotFoundError, UnreadableStateError):
            copy, counts = await self._groups.refresh(keys, urgent=False), await ARMS.read(self._store, keys)
            if copy and counts:
                plain = await self._blend(keys, group.group, copy, try_store=True)
                declared = self._placements.settings(keys.placement).declared
                blend: AnyBlend = EventsBlend(plain, declared.weighting) if declared else plain
                latest = await self._latest(keys, log_bytes)
                return AskedGroup(group, blend, copy.header.list_length, latest, counts.features)
        return None

    async def _latest(self, keys: GroupKeys, most_bytes: int) -> list[Settled]:
        progress = await PROGRESS.read(self._store, keys)
        if progress is None:
            return []
        # The last record is read in any case, since it may be larger than that.
        start = min(max(progress.log_end - most_bytes, 0), log.offset_of(progress.last_record))
        latest, turn = [], pacing.Turn()
        async for record in log.records(self._store, keys, start, progress.log_end):
            if isinstance(record.entry, Outcomes):
                latest += record.entry.settled
            await turn.give_way()
        return latest

    async def _registered(self, placement: bytes, arms: list[str]) -> Mapping[str, Item | None]:
        if self._catalogue.cached(placement) is None:
            return {}
        return await self._catalogue.fetch(placement, arms, "arms", limits.HISTORY_BYTES)
