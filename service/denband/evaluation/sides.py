"""The direct comparison of a rollout's two sides."""

import numpy as np
from msgspec import Struct

from denband.evaluation.intervals import Interval, Range, Verdict
from denband.evaluation.tally import Sums
from denband.policies.policy import Floats

# Fewer independent units than this say too little about how users differ.
_LEAST_BUCKETS = 10


class Sides(Struct, frozen=True):
    """Mean rewards on each side while the rollout was between 0 and 1, with users as the independent units."""

    live_decisions: int
    shadow_decisions: int
    live: Interval | None
    shadow: Interval | None
    lift: Interval | None
    verdict: Verdict
    reason: str


def compare_sides(sums: Sums, rewards: Range) -> Sides:
    weights, earned = sums["sides"].transpose(1, 0, 2)  # each (side, bucket)
    shadow_count, live_count = map(round, sums["side_counts"].tolist())
    totals = weights.sum(axis=1, keepdims=True)
    # A bucket that holds most of a side's traffic leaves it with little more than one unit.
    buckets = float(1 / ((weights / totals) ** 2).sum(axis=1).max()) if totals.all() else 0.0
    if buckets < _LEAST_BUCKETS:
        reason = "One side has too few users, or a few users make most of its traffic."
        return Sides(live_count, shadow_count, None, None, None, "undecided", reason)

    def interval(within: Range, value: float, errors: Floats, count: int) -> Interval:
        # The variance is itself estimated from few buckets: this is Student's correction near three deviations.
        return within.interval(float(value), float(np.square(errors).sum()) * (1 + 6 / buckets), 1 / count)

    means = earned.sum(axis=1, keepdims=True) / totals
    shadow_mean, live_mean = means[:, 0]
    shadow_errors, live_errors = (earned - means * weights) / totals
    live = interval(rewards, live_mean, live_errors, live_count)
    shadow = interval(rewards, shadow_mean, shadow_errors, shadow_count)
    # A user who joins the rollout keeps the same bucket, so the errors are paired.
    lift = interval(
        rewards.differences(), live_mean - shadow_mean, live_errors - shadow_errors, min(live_count, shadow_count)
    )
    reason = f"Against users on the existing ranker, those on the bandit differ by {lift} in mean reward."
    return Sides(live_count, shadow_count, live, shadow, lift, lift.verdict(), reason)
