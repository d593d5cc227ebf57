"""Which groups have series of their own, and totals for the rest that never fall.

Prometheus takes a counter that falls for one that began again, and counts all of it anew. A plain sum over groups
would fall whenever one was forgotten, so the totals are kept in the store, and each scrape adds what is new.
"""

from collections import defaultdict
from contextlib import suppress
from heapq import nsmallest

from msgspec import structs

from denband.errors import UnavailableError
from denband.serving import pacing
from denband.serving.service import Service
from denband.serving.state.metrics import PlacementSeries, SeriesByPlacement, Sums, read_series, replace_series
from denband.serving.state.summaries import EventCount, Summary

MOST_LABELLED = 1_000
GROUP_COST = 3
# The label of the groups that have no series of their own. A group that really has this name is always among them.
OTHERS = "(other)"

GroupsByPlacement = dict[str, list[Summary]]


async def read_groups_and_series(service: Service) -> tuple[GroupsByPlacement, SeriesByPlacement]:
    """The series are read before the groups and replaced only if unchanged, so they never meet older counts."""
    old, stored = await read_series(service.store)
    # After this, a placement that has series and is unknown has been forgotten.
    await service.placements.sync()
    groups: GroupsByPlacement = defaultdict(list, {each.name: [] for each in service.placements.by_id.values()})
    for summary in await service.inspector.summaries():
        groups[summary.placement].append(summary.with_retracted())
    new = await pacing.run(cost_of(groups), updated_series, old, groups)
    if new != old:
        # A store that is full can still be watched.
        with suppress(UnavailableError):
            if not await replace_series(service.store, stored, new):
                # Another scrape was first. Its totals are the ones that later scrapes will add to.
                new, _ = await read_series(service.store)
    return groups, new


def cost_of(groups: GroupsByPlacement) -> float:
    """About how many microseconds a pass over all the groups takes."""
    return GROUP_COST * sum(map(len, groups.values()))


def updated_series(old: SeriesByPlacement, groups: GroupsByPlacement, most: int = MOST_LABELLED) -> SeriesByPlacement:
    """A group keeps its series for life."""
    new = {placement: structs.replace(old.get(placement) or PlacementSeries()) for placement in groups}
    for placement, series in new.items():
        series.labelled = series.labelled & {summary.group for summary in groups[placement]}
    _label_busiest(new, groups, most)
    for placement, series in new.items():
        _count_announcements(series, groups[placement])
        _sum_events(series, groups[placement])
        _sum_others(series, [summary for summary in groups[placement] if summary.group not in series.labelled])
    return new


def _label_busiest(all_series: SeriesByPlacement, groups: GroupsByPlacement, most: int) -> None:
    """A group with an announcement counted among the others stays there, or that would be counted twice."""
    free = most - sum(len(series.labelled) for series in all_series.values())
    eligible = (
        (-summary.learned, placement, summary.group)
        for placement, series in all_series.items()
        for summary in groups[placement]
        if summary.group not in series.labelled and summary.group != OTHERS
        if summary.group not in series.counted and summary.group not in series.counted_level_shifts
    )
    for _, placement, group in nsmallest(free, eligible):
        all_series[placement].labelled.add(group)


def _count_announcements(series: PlacementSeries, summaries: list[Summary]) -> None:
    changes = {summary.group: summary.changes for summary in summaries if summary.changes}
    new, others = _new_since(series.counted, changes, series.labelled)
    series.counted = changes
    series.changes += new
    series.other_changes += others

    shifts = {summary.group: summary.level_shifts for summary in summaries if summary.level_shifts}
    new, others = _new_since(series.counted_level_shifts, shifts, series.labelled)
    series.counted_level_shifts = shifts
    series.level_shifts += new
    series.other_level_shifts += others


def _new_since(before: dict[str, int], now: dict[str, int], labelled: set[str]) -> tuple[int, int]:
    """How much each group's count has grown in all, and how much of that is among the others."""
    total = others = 0
    for group, count in now.items():
        counted = before.get(group, 0)
        # A group with fewer than before was forgotten, and has begun again.
        new = count - counted if count >= counted else count
        total += new
        others += new * (group not in labelled)
    return total, others


def _sum_events(series: PlacementSeries, summaries: list[Summary]) -> None:
    """As in `_sum_others`, a step in which a count falls is skipped."""
    seen: defaultdict[str, EventCount] = defaultdict(EventCount)
    for summary in summaries:
        for name, counts in summary.events.items():
            seen[name] = seen[name].plus(counts)
    reported = dict(series.events)
    for name, total in seen.items():
        step = total.plus(series.events_seen.get(name, EventCount()), -1)
        if step.slots >= 0 and step.reported >= 0:
            reported[name] = reported.get(name, EventCount()).plus(step)
    series.events_seen, series.events = dict(seen), reported


def _sum_others(series: PlacementSeries, others: list[Summary]) -> None:
    if not others and series.reported is None:
        return
    seen = {name: sum([getattr(summary, name) for summary in others]) for name in Sums.__struct_fields__}
    growth = {name: total - getattr(series.seen, name) for name, total in seen.items()}
    series.seen = Sums(**seen)
    series.reported = series.reported or Sums()
    # Rewards may be negative. When any other sum falls a group has left, and the step is skipped.
    if all(step >= 0 for name, step in growth.items() if name != "reward_sum"):
        series.reported = Sums(**{name: getattr(series.reported, name) + step for name, step in growth.items()})
