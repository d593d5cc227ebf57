"""Bayes' rule over hypotheses: each weight is multiplied by the likelihood of the reward.

The same likelihood gives each hypothesis its Kalman step.
"""

from math import erf, exp, pi, sqrt

from denband.compiled import kernel
from denband.policies.auto.hypotheses import normalise
from denband.policies.auto.layout import CHECKPOINT, Ensemble, Scratch
from denband.policies.auto.scales import hit_rate, is_stuck
from denband.policies.auto.tuning import (
    CHANCE_FLOOR,
    CHANCE_HEADROOM,
    DEGREES_OF_FREEDOM,
    HUBER,
    NOISE_MEMORY,
    POOLED_NOISE,
)

# Caps on what one reward can say: about a hypothesis, in hits, and about the noise, in variances.
MOST_HITS = 3.0
MOST_SQUARED_ERROR = 9.0
# Keeps covariances well conditioned when rewards have no noise at all.
LEAST_NOISE = 1e-6


@kernel
def weigh(ensemble: Ensemble, scratch: Scratch, reward: float, offset: float) -> None:
    if ensemble.totals[0].counted:
        weigh_counted(ensemble, scratch, reward, offset)
    else:
        weigh_measured(ensemble, scratch, reward - offset)
    # Updates are selective: the checkpoint and the retired experts learn nothing.
    for h in range(len(ensemble.hypotheses)):
        if h >= CHECKPOINT or not ensemble.hypotheses[h].weight:
            scratch.step[h] = scratch.shrink[h] = 0.0
    normalise(ensemble)


@kernel
def weigh_measured(ensemble: Ensemble, scratch: Scratch, reward: float) -> None:
    """A Student t likelihood and a Huber update. The noise follows the size of the errors."""
    totals, hypotheses = ensemble.totals[0], ensemble.hypotheses
    total = weighted_error = 0.0
    for h in range(len(hypotheses)):
        if hypotheses[h].weight:
            error = reward - scratch.predicted_mean[h]
            variance = scratch.predicted_variance[h] + totals.noise
            squared_error = error**2 / variance
            likelihood = student_density(squared_error) * sqrt(totals.noise / variance)
            hypotheses[h].weight *= likelihood
            total += hypotheses[h].weight
            weighted_error += hypotheses[h].weight * min(squared_error, MOST_SQUARED_ERROR)
            scratch.shrink[h] = 1 / (variance * max(1.0, squared_error / HUBER))
            scratch.step[h] = error * scratch.shrink[h]
    if totals.rewards.distinct > 1 and not is_stuck(totals.rewards):
        totals.noise_count = min(max(totals.noise_count, 4.0) + 1, NOISE_MEMORY)
        totals.noise *= 1 + (weighted_error / total - 1) / totals.noise_count
        totals.noise = max(totals.noise, LEAST_NOISE * totals.signal)


@kernel
def weigh_counted(ensemble: Ensemble, scratch: Scratch, reward: float, offset: float) -> None:
    """A Bernoulli likelihood. The chance is the linear mean capped at 1, averaged over the hypothesis's belief.

    With the cap, a sure hit that comes true is no error, however far past 1 its mean lay.
    """
    totals, hypotheses = ensemble.totals[0], ensemble.hypotheses
    hit_size, usual = totals.hit_size, hit_rate(totals)
    low, high = CHANCE_FLOOR * usual, 1 - CHANCE_HEADROOM * (1 - usual)
    hits = (reward - totals.base) / hit_size
    capped = min(max(hits, 0.0), MOST_HITS)
    for h in range(len(hypotheses)):
        if hypotheses[h].weight:
            mean = (scratch.predicted_mean[h] + offset - totals.base) / hit_size
            variance = scratch.predicted_variance[h] / hit_size**2
            # The corner is rounded, so that a confident hypothesis just past it can still learn.
            blur = sqrt(variance + (0.1 * (1 - usual)) ** 2)
            beyond, flat = ramp((mean - high) / blur)
            expected, slope = mean - blur * beyond, 1 - flat
            chance = min(max(expected, low), high)
            hypotheses[h].weight *= bernoulli_likelihood(chance, capped)
            noise = (1 - POOLED_NOISE) * chance * (1 - chance) + POOLED_NOISE * usual * (1 - usual)
            gain = slope / (hit_size * (slope**2 * variance + noise))
            scratch.step[h] = gain * (hits - expected)
            scratch.shrink[h] = gain * slope / hit_size


@kernel
def student_density(squared_error: float) -> float:
    """Up to a constant factor, for an error in standard deviations."""
    density: float = (1 + min(squared_error, 1e9) / DEGREES_OF_FREEDOM) ** (-(DEGREES_OF_FREEDOM + 1) / 2)
    return density


@kernel
def bernoulli_likelihood(chance: float, hits: float) -> float:
    """pʸ(1 − p)¹⁻ʸ, for any y. The power is slow, and a click or a miss needs none."""
    if hits == 0:
        return 1 - chance
    odds = chance / (1 - chance)
    return (1 - chance) * (odds if hits == 1 else odds**hits)


@kernel
def ramp(u: float) -> tuple[float, float]:
    """The mean of max(0, u + standard normal noise), and its slope in u."""
    if abs(u) > 4:
        return max(u, 0.0), 1.0 * (u > 0)
    slope = (1 + erf(u / sqrt(2))) / 2
    return u * slope + exp(-u * u / 2) / sqrt(2 * pi), slope
