"""Read-only views of groups and placements."""

import asyncio
import logging
import time
from datetime import UTC, datetime
from typing import Annotated, Any

from cachetools import TTLCache
from msgspec import Meta, Raw, Struct, structs

from denband.errors import NotFoundError, UnreadableStateError
from denband.evaluation.report import PlacementReport, Report, report
from denband.evaluation.tally import Tally
from denband.policies.policy import Expert
from denband.serving.pacing import chunks, paced
from denband.serving.state import keys as layout
from denband.serving.state.keys import GROUP_ID_BYTES
from denband.serving.state.records import VERSION_BYTES, Birth, Ledger, Summary
from denband.serving.train.ensemble import ChangeRecord
from denband.serving.train.learner import Learner
from denband.store import codec
from denband.store import operations as op
from denband.store.interface import Store

log = logging.getLogger("denband")


class Period(Struct):
    start: datetime
    end: datetime
    rewards: int
    mean_reward: float
    expert: Annotated[int, Meta(description="The expert that served.")]


class GroupView(Struct, omit_defaults=True):
    placement: str
    group: str
    policy: str
    decisions: Annotated[int, Meta(description="Decisions recorded.")]
    learned: Annotated[int, Meta(description="Rewards learned: one for each slot of each settled decision.")]
    waiting: Annotated[int, Meta(description="Decisions that have been recorded and not yet learned or dropped.")]
    dropped: Annotated[int, Meta(description="Decisions never shown, or unanswered while missing_reward was null.")]
    mean_reward: float | None
    experts: list[Expert]
    change_points: list[ChangeRecord]
    damage: Annotated[str, Meta(description="What is wrong with the group's stored state, if anything.")] | None = None
    timeline: Annotated[list[Period], Meta(description="Only when asked for.")] | None = None


class GroupList(Struct):
    groups: list[GroupView]
    total: Annotated[int, Meta(description="How many groups there are, on all pages.")]


class Inspector:
    def __init__(self, store: Store, learner: Learner) -> None:
        self._store, self._learner = store, learner
        self._logged: TTLCache[bytes, bool] = TTLCache(1_024, 600)

    async def summaries(self, placement: str | None = None) -> list[Summary]:
        """Every group's, or one placement's. A summary that cannot be read is left out."""
        low = layout.placement_id(placement) if placement else b""
        reads = (self._store.read(op.members(key, low, op.after(low))) for key in layout.SUMMARIES)
        summaries = []
        for (members,) in await asyncio.gather(*reads):
            for member in members:
                try:
                    summaries.append(codec.decode(member[GROUP_ID_BYTES:], Summary))
                except UnreadableStateError as error:
                    self._log_once(member[:GROUP_ID_BYTES], "summary", error)
        return summaries

    async def groups(self, placement: str | None, offset: int, limit: int) -> GroupList:
        """A page of groups, those that have learned most first."""
        summaries = sorted(
            await self.summaries(placement), key=lambda each: (-each.learned, each.placement, each.group)
        )
        views = []
        for chunk in chunks(summaries[offset : offset + limit]):
            views += await asyncio.gather(*(self._view(each.placement, each.group) for each in chunk))
        return GroupList([view for view in views if view], len(summaries))

    async def group(self, placement: str, group: str, *, timeline: bool = False) -> GroupView:
        keys = layout.keys_named(placement, group)
        view = await self._view(placement, group)
        if view is None:
            raise NotFoundError(f"placement {placement!r} has no group {group!r}")
        view.damage = view.damage or await self._unnoticed_damage(keys)
        if timeline and not view.damage:
            view.timeline = [
                Period(
                    _moment(span.start), _moment(span.end), span.rewards, span.reward_sum / span.rewards, span.expert
                )
                for span in (await self._learner.ensemble(keys)).spans
            ]
        return view

    async def report(self, summaries: list[Summary], *, by_group: bool) -> PlacementReport:
        """The report on these groups together and, if asked for, on each that has been in shadow."""
        total, now = Tally(), time.time()
        groups: dict[str, Report] = {}
        for chunk in chunks([summary for summary in summaries if summary.in_shadow]):
            found = await asyncio.gather(
                *(self._tally(layout.keys_named(each.placement, each.group)) for each in chunk)
            )
            tallies = {each.group: tally for each, tally in zip(chunk, found, strict=True) if tally and tally.sums()}
            total = Tally.merged([total, *tallies.values()])
            if by_group:
                groups |= {group: report(tally, now) async for group, tally in paced(tallies.items())}
        return PlacementReport(**structs.asdict(report(total, now)), groups=groups)

    def _log_once(self, group: bytes, part: str, error: UnreadableStateError) -> None:
        if group not in self._logged:
            self._logged[group] = True
            log.error("The %s of the group with id %s is left out: %s", part, group.hex(), error)

    async def _tally(self, keys: layout.GroupKeys) -> Tally | None:
        try:
            (stored,) = await self._store.read(op.get(keys.tally))
            with codec.rebuilding():
                return Tally.from_state(codec.decode(stored, dict[str, Any])) if stored else None
        except UnreadableStateError as error:
            self._log_once(keys.id, "tally", error)
            return None

    async def _unnoticed_damage(self, keys: layout.GroupKeys) -> str | None:
        """In the records that a learner with the ensemble in memory does not read."""
        try:
            scorers, *values = await self._store.read(
                op.members(keys.scorer), op.get(keys.checkpoint), op.get(keys.shelf), op.get(keys.tally)
            )
            for stored in filter(None, values + [member[VERSION_BYTES:] for member in scorers]):
                codec.decode(stored, Raw)
        except UnreadableStateError as error:
            return str(error)
        return None

    async def _view(self, placement: str, group: str) -> GroupView | None:
        keys = layout.keys_named(placement, group)
        summary, ledger, change_points, unsettled = Summary(placement, group, "unknown"), None, [], 0
        try:
            summaries, birth, stored, changes, unsettled = await self._store.read(
                op.members(keys.summaries, keys.id, op.after(keys.id)),
                op.get(keys.birth),
                op.get(keys.ledger),
                op.get(keys.changes),
                op.count(keys.decisions),
            )
            if not summaries:
                return None
            summary = codec.decode(summaries[0][GROUP_ID_BYTES:], Summary)
            ledger = codec.decode(stored or b"", Ledger)
            change_points = codec.decode(changes, list[ChangeRecord]) if changes else []
            summary.damage = codec.decode(birth or b"", Birth).damage
        except UnreadableStateError as error:
            summary.damage = str(error)
        ledger = ledger or Ledger(b"", decisions=summary.settled)
        return GroupView(
            placement=summary.placement,
            group=summary.group,
            policy=summary.policy,
            decisions=ledger.decisions + unsettled,
            learned=summary.learned,
            waiting=unsettled + ledger.decisions - summary.settled,
            dropped=ledger.dropped,
            mean_reward=summary.reward_sum / summary.learned if summary.learned else None,
            experts=summary.experts,
            change_points=change_points,
            damage=summary.damage,
        )


def _moment(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)
