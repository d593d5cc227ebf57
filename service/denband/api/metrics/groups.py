"""Series about groups. They come from the store, so every worker of every replica gives the same."""

from collections.abc import Callable, Iterator

from msgspec import structs
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily

from denband.api.metrics.cardinality import OTHERS, GroupsByPlacement
from denband.serving.state.metrics import PlacementSeries, SeriesByPlacement
from denband.serving.state.summaries import Summary

RECENT_SECONDS = 900
# A group is active for this long after it has learned.
ACTIVE_SECONDS = 3_600

Kind = type[CounterMetricFamily] | type[GaugeMetricFamily]


def _change_began(group: Summary) -> float:
    """Format version 1 kept only when it was announced."""
    return group.last_change_began or group.last_change_time


_OF_A_GROUP: list[tuple[Kind, str, str, Callable[[Summary], float]]] = [
    (CounterMetricFamily, "change_points", "Changes of taste announced.", lambda group: group.changes),
    (
        GaugeMetricFamily,
        "last_change_timestamp_seconds",
        "When the last change of taste began, by the decisions' clock; 0 before the first.",
        _change_began,
    ),
    (
        CounterMetricFamily,
        "level_shifts",
        "Sudden moves of all rewards together, and their returns.",
        lambda group: group.level_shifts,
    ),
    (
        GaugeMetricFamily,
        "last_level_shift_timestamp_seconds",
        "When the last level shift began, by the decisions' clock; 0 before the first.",
        lambda group: group.last_level_shift_began,
    ),
    (GaugeMetricFamily, "level_off", "1 from a level shift until its return.", lambda group: group.level_is_off),
    (GaugeMetricFamily, "experts", "Experts in the ensemble.", lambda group: len(group.experts)),
    (CounterMetricFamily, "settled_decisions", "Decisions learned or dropped.", lambda group: group.settled),
    (CounterMetricFamily, "answered_decisions", "Settled decisions that got feedback.", lambda group: group.answered),
    (
        CounterMetricFamily,
        "prediction_squared_error",
        "Squared differences between rewards and their predictions.",
        lambda group: group.squared_error_sum,
    ),
    (
        GaugeMetricFamily,
        "top_arm_ratio",
        "The share of recent decisions that went to the most shown arm.",
        lambda group: group.concentration,
    ),
]


def group_families(groups: GroupsByPlacement, all_series: SeriesByPlacement) -> Iterator[Metric]:
    rows = [
        ([placement, summary.group], summary)
        for placement, series in sorted(all_series.items())
        for summary in _labelled(placement, series, groups.get(placement, []))
    ]
    for kind, name, meaning, value in _OF_A_GROUP:
        family = kind(f"denband_{name}", meaning, labels=["placement", "group"])
        for labels, summary in rows:
            family.add_metric(labels, value(summary))
        yield family
    rewards = SummaryMetricFamily("denband_reward", "Rewards learned.", labels=["placement", "group"])
    for labels, summary in rows:
        rewards.add_metric(labels, summary.learned, summary.reward_sum)
    yield rewards


def placement_families(groups: GroupsByPlacement, all_series: SeriesByPlacement, now: float) -> Iterator[Metric]:
    yield from _announcement_families(all_series)
    yield from _event_families(all_series)
    yield from _placement_gauges(groups, now)


def _announcement_families(all_series: SeriesByPlacement) -> Iterator[Metric]:
    labels, where = ["placement"], "announced in all groups, forgotten ones too."
    changes = CounterMetricFamily("denband_placement_change_points", f"Changes {where}", labels=labels)
    shifts = CounterMetricFamily("denband_placement_level_shifts", f"Level shifts {where}", labels=labels)
    for placement, series in sorted(all_series.items()):
        changes.add_metric([placement], series.changes)
        shifts.add_metric([placement], series.level_shifts)
    yield from (changes, shifts)


def _placement_gauges(groups: GroupsByPlacement, now: float) -> Iterator[Metric]:
    def has_changed(group: Summary) -> bool:
        return now - group.last_change_time < RECENT_SECONDS

    gauges: list[tuple[str, str, Callable[[list[Summary]], float]]] = [
        ("groups", "Groups.", len),
        (
            "damaged_groups",
            "Groups that cannot learn, since their state is unreadable.",
            lambda summaries: sum(bool(group.damage) for group in summaries),
        ),
        (
            "recently_changed_groups",
            f"Groups that announced a change in the last {RECENT_SECONDS // 60} minutes.",
            lambda summaries: sum(map(has_changed, summaries)),
        ),
        (
            "recently_changed_ratio",
            "Their share of the active groups, each weighed by the rewards that it has learned.",
            lambda summaries: _share(summaries, has_changed, now),
        ),
        (
            "level_off_ratio",
            "The share of the active groups whose level is off, each weighed by the rewards that it has learned.",
            lambda summaries: _share(summaries, lambda group: group.level_is_off, now),
        ),
    ]
    for name, meaning, value in gauges:
        family = GaugeMetricFamily(f"denband_{name}", meaning, labels=["placement"])
        for placement, summaries in sorted(groups.items()):
            family.add_metric([placement], value(summaries))
        yield family


def _share(summaries: list[Summary], counts: Callable[[Summary], bool], now: float) -> float:
    """Thin groups are many and seldom announce anything, and an idle one would never see its level return."""
    active = [group for group in summaries if now - group.updated < ACTIVE_SECONDS]
    return sum(group.learned for group in active if counts(group)) / max(sum(group.learned for group in active), 1)


def _event_families(all_series: SeriesByPlacement) -> Iterator[Metric]:
    labels = ["placement", "event"]
    reported = CounterMetricFamily("denband_events", "Slots for which an event was reported.", labels=labels)
    rewards = SummaryMetricFamily("denband_event_reward", "An event's unweighted rewards, by slot.", labels=labels)
    for placement, series in sorted(all_series.items()):
        for event, counts in sorted(series.events.items()):
            reported.add_metric([placement, event], counts.reported)
            rewards.add_metric([placement, event], counts.slots, counts.reward_sum)
    yield from (reported, rewards)


def _labelled(placement: str, series: PlacementSeries, summaries: list[Summary]) -> Iterator[Summary]:
    """The groups with series of their own, then one that stands for the others. Its gauges are their highest."""
    yield from (summary for summary in summaries if summary.group in series.labelled)
    if series.reported:
        others = [summary for summary in summaries if summary.group not in series.labelled]
        yield Summary(
            placement,
            OTHERS,
            policy="",
            changes=series.other_changes,
            last_change_began=max(map(_change_began, others), default=0),
            level_shifts=series.other_level_shifts,
            last_level_shift_began=max((summary.last_level_shift_began for summary in others), default=0),
            level_is_off=any(summary.level_is_off for summary in others),
            experts=max((summary.experts for summary in others), key=len, default=[]),
            concentration=max((summary.concentration for summary in others), default=0),
            **structs.asdict(series.reported),
        )
