"""Reads groups and placements for people, and changes nothing."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from heapq import nlargest
from typing import Any, Literal, TypeVar

from cachetools import TTLCache
from msgspec import structs

from denband.errors import UnreadableStateError
from denband.evaluation.report import PlacementReport, Report, report
from denband.evaluation.tally import Tally
from denband.serving import pacing
from denband.serving.admin.totals import Totals
from denband.serving.admin.views import ChangeList, GroupList, GroupView, group_view, in_group, period
from denband.serving.pacing import chunks
from denband.serving.requests import no_group
from denband.serving.state import published, summaries, waiting
from denband.serving.state.groups import HEADER, PROGRESS, Progress
from denband.serving.state.keys import GROUP_ID_BYTES, GroupKeys, keys_named, placement_id
from denband.serving.state.published import (
    ARMS,
    CHANGES,
    CHECKPOINT,
    SHELF,
    TALLY,
    VERSION_BYTES,
    ChangeRecord,
    Changes,
    LevelShiftRecord,
)
from denband.serving.state.summaries import Summary
from denband.serving.state.values import GroupValue
from denband.serving.train.ensembles import Ensembles
from denband.store import codec
from denband.store.interface import Store

# In microseconds, for each group.
MERGING_COST = 30
REPORTING_COST = 300
MATCHING_COST = 0.2
# How many groups' records one transaction reads.
READ_AT_ONCE = 64

T = TypeVar("T")
Order = Literal["learned", "changed", "name"]
Announcement = ChangeRecord | LevelShiftRecord
Stored = list[tuple[Summary, bytes]]

log = logging.getLogger("denband")


class Inspector:
    def __init__(self, store: Store, ensembles: Ensembles) -> None:
        self._store, self._ensembles = store, ensembles
        self._logged: TTLCache[bytes, bool] = TTLCache(1_024, 600)
        self.reports = Totals(store, "report", Report, lambda groups: self.report(groups, by_group=False))

    async def summaries(self, placement: str | None = None) -> list[Summary]:
        """Every group's, or one placement's. A summary that cannot be read is left out."""
        found, turn = [], pacing.Turn()
        async for members in summaries.members(self._store, placement_id(placement) if placement else b""):
            for member in members:
                try:
                    found.append(summaries.decode(member))
                except UnreadableStateError as error:
                    self._log_once(member[:GROUP_ID_BYTES], "summary", error)
            await turn.give_way()
        return found

    async def summary(self, placement: str, group: str) -> Summary:
        (listed,) = await self._store.read(summaries.get(keys_named(placement, group)))
        if not listed:
            raise no_group(placement, group)
        return summaries.decode(listed[0])

    async def groups(
        self, among: list[Summary], offset: int, limit: int, part: str = "", order: Order = "learned"
    ) -> GroupList:
        """Some of the list of groups whose names hold `part`, in any case."""
        matching = await pacing.run(len(among) * MATCHING_COST, _named_with, part, among)
        listed = await pacing.in_order(matching, _ORDERS[order])
        views, turn = [], pacing.Turn()
        for chunk in chunks(listed[offset : offset + limit]):
            views += await asyncio.gather(*(self._view(each.placement, each.group) for each in chunk))
            await turn.give_way()
        return GroupList([view for view in views if view], len(listed))

    async def group(self, placement: str, group: str, *, timeline: bool = False) -> GroupView:
        keys = keys_named(placement, group)
        view = await self._view(placement, group)
        if view is None:
            raise no_group(placement, group)
        view.damage = view.damage or await self._unnoticed_damage(keys)
        if timeline and not view.damage:
            view.timeline = list(map(period, (await self._ensembles.current(keys)).spans))
        return view

    async def changes(self, of_groups: list[Summary], since: float, limit: int) -> ChangeList:
        """The latest change points and level shifts that were announced from `since` on."""
        changed = [each for each in of_groups if each.announcements and _last_announced(each) >= since]
        latest: list[tuple[Announcement, Summary]] = []

        def add(stored: Stored) -> None:
            for summary, changes in self.decoded(CHANGES.decode, "changes", stored):
                records: list[Announcement] = [*changes.change_points[-limit:], *changes.level_shifts[-limit:]]
                latest.extend((record, summary) for record in records if record.time.timestamp() >= since)
            latest[:] = nlargest(limit, latest, key=lambda each: (each[0].time, each[0].began))

        # Each of these groups has an announcement that is later than any of the others'.
        async for stored in self.values(CHANGES, (await pacing.in_order(changed, _ORDERS["changed"]))[:limit]):
            await pacing.run(sum(len(value) for _, value in stored) * pacing.JSON_BYTE_COST, add, stored)
        return ChangeList([in_group(record, summary) for record, summary in latest])

    async def report(self, of_groups: list[Summary], *, by_group: bool) -> PlacementReport:
        """The report on these groups together and, if asked for, on each that has been in shadow."""
        total, now = Tally(), time.time()
        groups: dict[str, Report] = {}

        def add(stored: Stored) -> Tally:
            tallies = {each.group: tally for each, tally in self.decoded(_tally, "tally", stored)}
            if by_group:
                groups.update(_reports(tallies, now))
            return Tally.merged([total, *tallies.values()])

        async for stored in self.values(TALLY, [summary for summary in of_groups if summary.in_shadow]):
            total = await pacing.run(len(stored) * (MERGING_COST + REPORTING_COST * by_group), add, stored)
        return PlacementReport(**structs.asdict(report(total, now)), groups=groups)

    async def values(self, value: GroupValue[Any], of_groups: list[Summary]) -> AsyncIterator[Stored]:
        """One record of each of these groups that has it, undecoded, some at a time and in no fixed order."""
        turn, by_partition = pacing.Turn(), defaultdict(list)
        for chunk in chunks(of_groups, READ_AT_ONCE):
            for group in chunk:
                by_partition[_keys(group).partition].append(group)
            await turn.give_way()
        for together in by_partition.values():
            for batch in chunks(together, READ_AT_ONCE):
                yield await self._read(value, batch)
                await turn.give_way()

    def decoded(self, decode: Callable[[bytes], T], part: str, stored: Stored) -> Iterator[tuple[Summary, T]]:
        """A record that cannot be read is left out."""
        for summary, record in stored:
            try:
                yield summary, decode(record)
            except UnreadableStateError as error:
                self._log_once(_keys(summary).id, part, error)

    async def _read(self, value: GroupValue[Any], groups: Sequence[Summary]) -> Stored:
        """Of groups of one partition."""
        try:
            found = await self._store.read(*(value.get(_keys(group)) for group in groups))
        except UnreadableStateError as error:
            # One of the keys holds another type of value.
            if len(groups) > 1:
                return [each for group in groups for each in await self._read(value, [group])]
            self._log_once(_keys(groups[0]).id, value.name, error)
            return []
        return [(summary, stored) for summary, stored in zip(groups, found, strict=True) if stored]

    def _log_once(self, group: bytes, part: str, error: UnreadableStateError) -> None:
        if group not in self._logged:
            self._logged[group] = True
            log.error("The %s of the group with id %s is left out: %s", part, group.hex(), error)

    async def _unnoticed_damage(self, keys: GroupKeys) -> str | None:
        """In the records that a learner with the ensemble in memory does not read."""
        try:
            scorers, *values = await self._store.read(
                published.get_scorer(keys), CHECKPOINT.get(keys), SHELF.get(keys), TALLY.get(keys), ARMS.get(keys)
            )
            for stored in filter(None, values + [member[VERSION_BYTES:] for member in scorers]):
                codec.check(stored)
        except UnreadableStateError as error:
            return str(error)
        return None

    async def _view(self, placement: str, group: str) -> GroupView | None:
        """Of a damaged group, all that can be read."""
        keys = keys_named(placement, group)
        summary, progress, changes, unsettled = Summary(placement, group, "unknown"), None, Changes(), 0
        try:
            listed, stored_header, stored_progress, stored_changes, unsettled = await self._store.read(
                summaries.get(keys),
                HEADER.get(keys),
                PROGRESS.get(keys),
                CHANGES.get(keys),
                waiting.count_decisions(keys),
            )
            if not listed:
                return None
            summary = summaries.decode(listed[0])
            progress = PROGRESS.decode(stored_progress)
            changes = CHANGES.decode(stored_changes) if stored_changes else changes
            summary.damage = HEADER.decode(stored_header).damage
        except UnreadableStateError as error:
            summary.damage = str(error)
        progress = progress or Progress(b"", decisions=summary.settled)
        return group_view(summary, changes, decisions=progress.decisions + unsettled, dropped=progress.dropped)


def _named_with(part: str, groups: list[Summary]) -> list[Summary]:
    folded = part.casefold()
    return [each for each in groups if folded in each.group.casefold()] if part else groups


def _last_announced(summary: Summary) -> float:
    return max(summary.last_change_time, summary.last_level_shift_time)


_ORDERS: dict[Order, Callable[[Summary], tuple[float | str, ...]]] = {
    "learned": lambda each: (-each.learned, each.placement, each.group),
    "changed": lambda each: (-_last_announced(each), -each.learned, each.placement, each.group),
    "name": lambda each: (each.group.casefold(), each.group, each.placement),
}


def _keys(summary: Summary) -> GroupKeys:
    return keys_named(summary.placement, summary.group)


def _tally(stored: bytes) -> Tally:
    with codec.rebuilding():
        return Tally.from_state(TALLY.decode(stored))


def _reports(tallies: dict[str, Tally], now: float) -> dict[str, Report]:
    return {group: report(tally, now) for group, tally in pacing.with_pauses(tallies.items()) if tally.sums()}
