"""Read-only views of groups and placements."""

import asyncio
from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import Meta, Struct

from denband.errors import NotFoundError, UnreadableStateError
from denband.evaluation.tally import Tally
from denband.learning.policy import Expert
from denband.serving import keys as layout
from denband.serving.ensemble import ChangeRecord
from denband.serving.keys import GROUP_ID_BYTES, GroupKeys
from denband.serving.learner import Learner
from denband.serving.records import Ledger, Summary
from denband.store import codec
from denband.store import operations as op
from denband.store.interface import Store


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
    damage: Annotated[str, Meta(description="Why the group has stopped learning, if it has.")] | None = None
    timeline: Annotated[list[Period], Meta(description="Only when asked for.")] | None = None


class GroupList(Struct):
    groups: list[GroupView]
    total: Annotated[int, Meta(description="How many groups there are, on all pages.")]


class Inspector:
    def __init__(self, store: Store, learner: Learner) -> None:
        self._store, self._learner = store, learner

    async def summaries(self, placement: str | None = None) -> list[Summary]:
        """Every group's, or one placement's. A summary that cannot be read is left out."""
        low = layout.placement_id(placement) if placement else b""
        reads = (self._store.read(op.members(key, low, op.after(low))) for key in layout.SUMMARIES)
        summaries = []
        for (members,) in await asyncio.gather(*reads):
            for member in members:
                try:
                    summaries.append(codec.decode(member[GROUP_ID_BYTES:], Summary))
                except UnreadableStateError:
                    continue
        return summaries

    async def groups(self, placement: str | None, offset: int, limit: int) -> GroupList:
        """A page of groups, those that have learned most first."""
        summaries = sorted(
            await self.summaries(placement), key=lambda each: (-each.learned, each.placement, each.group)
        )
        page = (layout.keys_named(each.placement, each.group) for each in summaries[offset : offset + limit])
        views = await asyncio.gather(*map(self._view, page))
        return GroupList([view for view in views if view], len(summaries))

    async def group(self, placement: str, group: str, *, timeline: bool = False) -> GroupView:
        keys = layout.keys_named(placement, group)
        view = await self._view(keys)
        if view is None:
            raise NotFoundError(f"placement {placement!r} has no group {group!r}")
        if timeline and not view.damage:
            view.timeline = [
                Period(
                    _moment(span.start), _moment(span.end), span.rewards, span.reward_sum / span.rewards, span.expert
                )
                for span in (await self._learner.ensemble(keys)).spans
            ]
        return view

    async def tallies(self, summaries: list[Summary]) -> list[tuple[Summary, Tally]]:
        """The report's sums, for each of these groups that has been in shadow."""
        shadowed = [summary for summary in summaries if summary.in_shadow]
        reads = (self._store.read(op.get(layout.keys_named(each.placement, each.group).tally)) for each in shadowed)
        return [
            (summary, Tally.from_state(codec.decode(stored, dict[str, Any])))
            for summary, (stored,) in zip(shadowed, await asyncio.gather(*reads), strict=True)
            if stored
        ]

    async def _view(self, keys: GroupKeys) -> GroupView | None:
        summaries, stored, changes, unsettled = await self._store.read(
            op.members(keys.summaries, keys.id, op.after(keys.id)),
            op.get(keys.ledger),
            op.get(keys.changes),
            op.count(keys.decisions),
        )
        if not summaries:
            return None
        summary = codec.decode(summaries[0][GROUP_ID_BYTES:], Summary)
        try:
            ledger = codec.decode(stored or b"", Ledger)
            change_points = codec.decode(changes, list[ChangeRecord]) if changes else []
        except UnreadableStateError as error:
            ledger, change_points, summary.damage = Ledger(b"", decisions=summary.settled), [], str(error)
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
