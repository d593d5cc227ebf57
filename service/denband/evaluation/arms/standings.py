"""The answer to who wins: the counts and the model's tastes, side by side."""

from datetime import UTC, datetime
from heapq import nlargest
from math import inf, sqrt
from operator import itemgetter
from typing import Annotated

from msgspec import Meta, Struct

from denband.evaluation.arms.counts import ARMS_IN_A_PAST_PERIOD, ArmCount, ArmCounts, arm_key
from denband.evaluation.arms.sentences import Effect
from denband.evaluation.arms.tastes import Audiences, Tastes
from denband.evaluation.intervals import Interval

LISTED = 100
_DEVIATIONS = 1.96
# Models forget and pages differ, so further rewards make an estimate no surer.
_MOST_EVIDENCE = 10_000


class Standing(Struct):
    id: str
    shown: Annotated[int, Meta(description="Slots in which it was shown, and whose reward has been learned.")]
    share: Annotated[float, Meta(description="Its share of the slots lately.")]
    total_reward: float
    mean_reward: float
    estimate: Annotated[Interval, Meta(description="What it would earn today in the first slot.")] | None


class Shares(Struct):
    """One period. `shares` holds its most shown arms."""

    start: datetime
    end: datetime
    shown: int
    mean_reward: float
    shares: dict[str, float]


class Standings(Struct):
    arms: Annotated[list[Standing], Meta(description="The most shown lately first.")]
    shown: Annotated[int, Meta(description="The slots of all arms, listed or not.")]
    rewards_are_clicks: Annotated[bool, Meta(description="Whether all were 0 or 1, so that a mean is a rate.")]
    timeline: list[Shares]
    audiences: list[Audiences]
    effects: Annotated[list[Effect], Meta(description="The features that weigh most.")]
    notes: Annotated[list[str], Meta(description="What could not be told, and why.")]
    as_of: Annotated[datetime, Meta(description="When the counts were added up.")]


def standings(counts: ArmCounts, tastes: Tastes, notes: list[str], as_of: float, *, has_events: bool) -> Standings:
    are_clicks = counts.square_sum == counts.reward_sum
    # Counts keep the weights that events had then, but estimates follow the present ones.
    most = 1.0 if are_clicks and not has_events else inf
    arms = [
        Standing(
            arm,
            count.shown,
            count.lately / counts.lately,
            count.reward_sum,
            count.reward_sum / count.shown,
            _interval(min(tastes.estimates[arm], most), count, counts) if arm in tastes.estimates else None,
        )
        for arm, count in counts.leaders(LISTED)
    ]
    timeline = _timeline(counts)
    return Standings(arms, counts.shown, are_clicks, timeline, tastes.audiences, tastes.effects, notes, _moment(as_of))


def _interval(estimate: float, count: ArmCount, counts: ArmCounts) -> Interval:
    """No policy's bonus is a true interval, so this one is as wide as the arm's rewards since the last change leave it.

    It lies around both the model's estimate and the mean of those rewards, of which either may be the one that is off.
    """
    evidence = min(max(count.fresh_shown, 1), _MOST_EVIDENCE)
    estimate = max(estimate, 0.0) if counts.lowest_reward >= 0 else estimate
    earned = count.fresh_reward_sum / count.fresh_shown if count.fresh_shown else estimate
    bounds = [estimate, *_bounds(estimate, evidence, counts), *_bounds(earned, evidence, counts)]
    return Interval(estimate, min(bounds), max(bounds))


def _bounds(mean: float, evidence: int, counts: ArmCounts) -> list[float]:
    reach = _DEVIATIONS**2 / evidence
    # The size of a reward that is not nothing: 1 for clicks.
    size = counts.square_sum / counts.reward_sum if min(counts.square_sum, counts.reward_sum) > 0 else 1.0
    if counts.lowest_reward in (0, size) and 0 <= mean <= size:
        # Wilson's interval, since the variance grows with the mean.
        rate = mean / size
        centre, radius = rate + reach / 2, sqrt(reach * rate * (1 - rate) + reach**2 / 4)
        return [size * min(max((centre + side * radius) / (1 + reach), 0.0), 1.0) for side in (-1, 1)]
    return [mean + side * sqrt(reach * _variance(counts)) for side in (-1, 1)]


def error_of_mean(counts: ArmCounts) -> float:
    """Of the rewards since the last change, which are most of what a model goes by."""
    return sqrt(_variance(counts) / max(sum(count.fresh_shown for count in counts.arms.values()), 1))


def _variance(counts: ArmCounts) -> float:
    """Of one reward. Those that have not varied yet may also be nothing."""
    mean = counts.reward_sum / counts.shown
    return max(counts.square_sum / counts.shown - mean**2, 0.0) + mean**2 / counts.shown


def _timeline(counts: ArmCounts) -> list[Shares]:
    ids, seconds, timeline = {arm_key(arm): arm for arm in counts.arms}, counts.period_seconds, []
    for at, period in sorted(counts.periods.items()):
        known = ((ids[key], shown / period.shown) for key, shown in period.arms.items() if key in ids)
        shares = dict(nlargest(ARMS_IN_A_PAST_PERIOD, known, key=itemgetter(1)))
        start, end = _moment(at * seconds), _moment((at + 1) * seconds)
        timeline.append(Shares(start, end, period.shown, period.reward_sum / period.shown, shares))
    return timeline


def _moment(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)
