"""Off-policy estimates of the bandit's mean reward, from one source of randomness."""

from typing import Literal

import numpy as np
from msgspec import Struct

from denband.evaluation.intervals import Interval, Range, radius
from denband.evaluation.tally import TERMS, Source, Sums
from denband.policies.policy import Floats

# Each term as a unit vector, so that an estimator's error is written as a sum of terms.
_, _WEIGHT, _IPS, _DR, _LOGGED_WEIGHT, _LOGGED_IPS, _LOGGED_DR, _MISS, _RARITY, _OTHER, _OTHER_CHANCE = np.eye(
    len(TERMS)
)

# Sound logs should almost never be called faulty.
_FAULT_ERROR_RATE = 0.001
# Probabilities rounded to two digits can put the mean weight this far above 1.
_ROUNDING = 0.1
# Only a clear gap in precision changes the estimator, so that the choice is not one between two lucky draws.
_SPOILED = 1.4
_TINY = 1e-40


class Estimates(Struct, frozen=True):
    """The bandit's mean reward by inverse propensity scoring, its self-normalised form, and doubly robust scoring."""

    ips: Interval | None = None
    snips: Interval | None = None
    dr: Interval | None = None


class OffPolicy(Struct, frozen=True):
    source: Source
    decisions: int
    logged: Interval
    estimates: Estimates
    lift: Interval
    effective_sample_size: float
    # The mean importance weight, which is 1 if the probabilities are right and every arm can be shown.
    mean_weight: Interval
    fault: Literal["unreached", "understated"] | None


class _Moments:
    """Means and variances of linear combinations of the terms."""

    def __init__(self, gram: Floats) -> None:
        self.count = float(gram[0, 0])
        self._means = gram[0] / self.count
        self._covariance = gram / self.count - np.outer(self._means, self._means)

    def mean(self, term: Floats) -> float:
        return float(self._means @ term)

    def variance(self, term: Floats) -> float:
        """The variance of the term's mean."""
        return max(float(term @ self._covariance @ term), 0.0) / self.count

    def ratio(self, above: Floats, below: Floats, otherwise: float) -> tuple[float, Floats]:
        """A ratio of two means, and the term whose mean is its error to first order."""
        scale = self.mean(below)
        if scale < _TINY:
            return otherwise, 0 * above
        value = self.mean(above) / scale
        return value, (above - value * below) / scale


def off_policy(sums: Sums, source: Source, rewards: Range) -> OffPolicy:
    moments = _Moments(sums[source])
    count, weight = moments.count, moments.mean(_WEIGHT)
    largest, largest_logged = sums[f"peak_{source}"].tolist()
    # A weight that has not come up yet must still widen the interval, so the chances left to other arms count too.
    unseen = max(moments.mean(_OTHER) / max(moments.mean(_OTHER_CHANCE), _TINY), moments.mean(_RARITY))
    influence = max(largest, largest_logged, unseen) / count

    logged_value, logged_error = moments.ratio(_LOGGED_IPS, _LOGGED_WEIGHT, otherwise=moments.mean(_LOGGED_DR))
    logged = rewards.interval(logged_value, moments.variance(logged_error), (largest_logged or count) / count)
    snips_value, snips_error = moments.ratio(_IPS, _WEIGHT, otherwise=logged_value)
    snips = rewards.interval(snips_value, moments.variance(snips_error), influence)
    # These two also move with the rewards' distance from zero, or from the predictions.
    ips_influence = influence * max(1.0, float(np.abs(sums["peak_reward"]).max()) / rewards.span)
    dr_influence = influence * max(1.0, moments.mean(_MISS) / rewards.span)
    ips = rewards.interval(moments.mean(_IPS), moments.variance(_IPS), ips_influence)
    dr = rewards.interval(moments.mean(_DR), moments.variance(_DR), dr_influence)

    dr_lift = (moments.mean(_DR - _LOGGED_DR), moments.variance(_DR - _LOGGED_DR), dr_influence)
    snips_lift = (snips_value - logged_value, moments.variance(snips_error - logged_error), influence)
    # Predictions that were once wild stay in the doubly robust sums for good.
    dr_radius, snips_radius = (radius(variance, share * rewards.span) for _, variance, share in (dr_lift, snips_lift))
    lift = rewards.differences().interval(*(snips_lift if dr_radius > _SPOILED * snips_radius else dr_lift))
    # Huge weights can put the difference where no mean reward could.
    possible = min(max(lift.value, rewards.low - logged.value), rewards.high - logged.value)
    lift = Interval(possible, lift.low, lift.high).including(possible, possible)

    slack = radius(moments.variance(_WEIGHT), influence, _FAULT_ERROR_RATE)
    mean_weight = Interval(weight, max(weight - slack, 0.0), weight + slack)
    fault: Literal["unreached", "understated"] | None = None
    if mean_weight.high < 1 or mean_weight.low > 1 + _ROUNDING:
        fault = "unreached" if weight < 1 else "understated"
        # The share of the bandit's choices that the logs do not vouch for may earn anything.
        known = mean_weight.low if fault == "unreached" else 0.0
        low = known * snips.low + (1 - known) * rewards.low
        high = known * snips.high + (1 - known) * rewards.high
        ips, snips, dr = (estimate.including(low, high) for estimate in (ips, snips, dr))
        lift = lift.including(low - logged.high, high - logged.low)

    squares = float(_WEIGHT @ sums[source] @ _WEIGHT)
    effective = (weight * count) ** 2 / squares if squares else 0.0
    return OffPolicy(source, round(count), logged, Estimates(ips, snips, dr), lift, effective, mean_weight, fault)
