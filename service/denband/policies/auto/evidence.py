"""Bayes' rule over accounts: each is weighed by how well it foresaw a reward, which also sets how far it moves."""

from math import erf, exp, pi, sqrt

from denband.compiled import kernel
from denband.policies.auto.accounts import normalise
from denband.policies.auto.layout import TRUSTED, Ensemble, Scratch
from denband.policies.auto.scales import is_stuck, usual_chance
from denband.policies.auto.tuning import CHANCE_FLOOR, CHANCE_HEADROOM, FREEDOM, HUBER, NOISE_MEMORY, POOLED_NOISE

# Caps on what one reward can say: about an account, in quanta, and about the noise, in variances.
MOST_HITS = 3.0
MOST_SURPRISE = 9.0
# Keeps covariances well conditioned when rewards have no noise at all.
LEAST_NOISE = 1e-6


@kernel
def weigh(ensemble: Ensemble, scratch: Scratch, reward: float, offset: float) -> None:
    if ensemble.totals[0].counted:
        weigh_count(ensemble, scratch, reward, offset)
    else:
        weigh_measure(ensemble, scratch, reward - offset)
    # Updates are selective: an expert that is out of office is audited, and learns nothing.
    for a in range(len(ensemble.accounts)):
        if a >= TRUSTED or not ensemble.accounts[a].weight:
            scratch.step[a] = scratch.shrink[a] = 0.0
    normalise(ensemble)


@kernel
def weigh_measure(ensemble: Ensemble, scratch: Scratch, reward: float) -> None:
    """Student t evidence and a Huber update. The noise follows the size of the errors."""
    totals, accounts = ensemble.totals[0], ensemble.accounts
    total = surprise = 0.0
    for a in range(len(accounts)):
        if accounts[a].weight:
            error, variance = reward - scratch.predicted[a], scratch.doubt[a] + totals.noise
            misfit = error**2 / variance
            likelihood = (1 + min(misfit, 1e9) / FREEDOM) ** (-(FREEDOM + 1) / 2) * sqrt(totals.noise / variance)
            accounts[a].weight *= likelihood
            total += accounts[a].weight
            surprise += accounts[a].weight * min(misfit, MOST_SURPRISE)
            scratch.shrink[a] = 1 / (variance * max(1.0, misfit / HUBER))
            scratch.step[a] = error * scratch.shrink[a]
    if totals.rewards.distinct > 1 and not is_stuck(totals.rewards):
        totals.noise_count = min(max(totals.noise_count, 4.0) + 1, NOISE_MEMORY)
        totals.noise *= 1 + (surprise / total - 1) / totals.noise_count
        totals.noise = max(totals.noise, LEAST_NOISE * totals.signal)


@kernel
def weigh_count(ensemble: Ensemble, scratch: Scratch, reward: float, offset: float) -> None:
    """Bernoulli evidence. The chance is the linear mean capped at 1, averaged over the account's doubt.

    With the cap, a sure hit that comes true is no error, however far past 1 its mean lay.
    """
    totals, accounts = ensemble.totals[0], ensemble.accounts
    quantum, usual = totals.quantum, usual_chance(totals)
    low, high = CHANCE_FLOOR * usual, 1 - CHANCE_HEADROOM * (1 - usual)
    hits = (reward - totals.base) / quantum
    capped = min(max(hits, 0.0), MOST_HITS)
    for a in range(len(accounts)):
        if accounts[a].weight:
            mean = (scratch.predicted[a] + offset - totals.base) / quantum
            doubt = scratch.doubt[a] / quantum**2
            # The corner is rounded, so that a confident account just past it can still learn.
            blur = sqrt(doubt + (0.1 * (1 - usual)) ** 2)
            beyond, flat = ramp((mean - high) / blur)
            expected, slope = mean - blur * beyond, 1 - flat
            chance = min(max(expected, low), high)
            odds = chance / (1 - chance)
            accounts[a].weight *= (1 - chance) * (1.0 if capped == 0 else odds if capped == 1 else odds**capped)
            noise = (1 - POOLED_NOISE) * chance * (1 - chance) + POOLED_NOISE * usual * (1 - usual)
            gain = slope / (quantum * (slope**2 * doubt + noise))
            scratch.step[a], scratch.shrink[a] = gain * (hits - expected), gain * slope / quantum


@kernel
def ramp(u: float) -> tuple[float, float]:
    """The mean of max(0, u + standard normal noise), and its slope in u."""
    if abs(u) > 4:
        return max(u, 0.0), 1.0 * (u > 0)
    slope = (1 + erf(u / sqrt(2))) / 2
    return u * slope + exp(-u * u / 2) / sqrt(2 * pi), slope
