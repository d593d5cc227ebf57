"""The Kalman filter that every account runs, and the evidence by which accounts are weighed."""

from math import exp, log, sqrt

from denband.learning.auto.compiled import kernel
from denband.learning.auto.layout import LEVEL, STEADY, TRUSTED, WALKS, Ensemble, Scratch, cell
from denband.learning.auto.scales import is_stuck
from denband.learning.auto.tuning import (
    DAMPING,
    DOF,
    HUBER,
    MOMENTUM,
    NOISE_MEMORY,
    P_FLOOR,
    TREND_RATIO,
    TREND_SLOWEST,
    V_MIX,
    WALK_RATIO,
    WALK_SLOWEST,
)


@kernel
def predict(ensemble: Ensemble, scratch: Scratch) -> float:
    """Fill in every account's gain, mean and variance for the row, and return the ensemble's mean."""
    means, covariances = ensemble.means, ensemble.covariances
    row, gains, predicted, doubt = scratch.row, scratch.gains, scratch.predicted, scratch.doubt
    columns, slots = means.shape
    for a in range(slots):
        predicted[a] = doubt[a] = 0.0
    for i in range(columns):
        for a in range(slots):
            gains[i, a] = 0.0
        for j in range(columns):
            value = row[j]
            if value:
                covariance = covariances[cell(i, j)]
                for a in range(slots):
                    gains[i, a] += covariance[a] * value
        value = row[i]
        if value:
            for a in range(slots):
                predicted[a] += means[i, a] * value
                doubt[a] += gains[i, a] * value
    mean = 0.0
    for a in range(slots):
        doubt[a] = max(doubt[a], 0.0)
        mean += ensemble.accounts[a].weight * predicted[a]
    return mean


@kernel
def weigh(ensemble: Ensemble, scratch: Scratch, reward: float, offset: float) -> None:
    """Weigh the accounts by how well they foresaw the reward, and work out how far each should move."""
    totals, accounts = ensemble.totals[0], ensemble.accounts
    rate = (totals.rewards.mean - totals.base) / totals.quantum
    rate = min(max(rate, 1e-4), 1 - 1e-4)
    total = surprise = 0.0
    for a in range(len(accounts)):
        scratch.step[a] = scratch.shrink[a] = 0.0
        if not accounts[a].weight:
            continue
        error = reward - offset - scratch.predicted[a]
        if totals.counted:
            chance = (scratch.predicted[a] + offset - totals.base) / totals.quantum
            chance = min(max(chance, P_FLOOR * rate), 1 - P_FLOOR * (1 - rate))
            hits = min((reward - totals.base) / totals.quantum, 3.0)
            likelihood = 1 - chance if hits <= 0 else chance if hits == 1 else chance**hits * (1 - chance) ** (1 - hits)
            variance = scratch.doubt[a] + (1 - V_MIX) * totals.quantum**2 * chance * (1 - chance) + V_MIX * totals.noise
        else:
            variance = scratch.doubt[a] + totals.noise
            misfit = error**2 / variance
            likelihood = exp(-(DOF + 1) / 2 * log(1 + misfit / DOF)) * sqrt(totals.noise / variance)
            surprise += accounts[a].weight * likelihood * min(misfit, 9.0)
            variance *= max(1.0, misfit / HUBER)
        accounts[a].weight *= likelihood
        total += accounts[a].weight
        if a < TRUSTED:
            scratch.step[a], scratch.shrink[a] = error / variance, 1 / variance
    for a in range(len(accounts)):
        account = accounts[a]
        if account.weight:
            account.weight = max(account.weight / total, 1e-100)
    if not totals.counted and totals.rewards.distinct > 1 and not is_stuck(totals.rewards):
        totals.noise_count = min(totals.noise_count + 1, NOISE_MEMORY)
        totals.noise *= 1 + (surprise / total - 1) / totals.noise_count
        totals.noise = max(totals.noise, 1e-6 * totals.signal)


@kernel
def drift_rate(pace: int) -> float:
    """The share of each weight that is renewed in a round."""
    if pace == STEADY:
        return 0.0
    if pace <= WALKS:
        return WALK_SLOWEST * WALK_RATIO ** (pace - 1)
    return TREND_SLOWEST * TREND_RATIO ** (pace - WALKS - 1)


@kernel
def correct(ensemble: Ensemble, scratch: Scratch) -> None:
    """Move every account along its gain."""
    means, covariances, gains, shrink = ensemble.means, ensemble.covariances, scratch.gains, scratch.shrink
    columns, slots = means.shape
    for i in range(columns):
        for a in range(slots):
            means[i, a] += scratch.step[a] * gains[i, a]
        for j in range(i + 1):
            covariance = covariances[cell(i, j)]
            for a in range(slots):
                covariance[a] -= shrink[a] * gains[i, a] * gains[j, a]


@kernel
def drift(ensemble: Ensemble, scratch: Scratch) -> None:
    """Let a round pass: weights follow their velocity and fade towards the prior, which bounds their variance."""
    totals, means, velocities, covariances = (
        ensemble.totals[0],
        ensemble.means,
        ensemble.velocities,
        ensemble.covariances,
    )
    fade, momentum = scratch.fade, scratch.momentum
    columns, slots = means.shape
    for a in range(slots):
        pace = ensemble.accounts[a].pace if a < TRUSTED else STEADY
        rate = drift_rate(pace)
        fade[a] = 1 - rate
        gain = sqrt(2 * rate * totals.spread / totals.noise * totals.active / columns)
        momentum[a] = MOMENTUM * min(gain, 1 / totals.active) if pace > WALKS else 0.0
    for a in range(slots):
        covariances[LEVEL, a] += (1 - fade[a] ** 2) * totals.spread
    for i in range(columns):
        for a in range(slots):
            velocities[i, a] += momentum[a] * (scratch.step[a] * scratch.gains[i, a] - DAMPING * velocities[i, a])
            means[i, a] += velocities[i, a]
        if i == LEVEL:
            continue
        prior, with_level, variance = ensemble.columns[i].prior, covariances[cell(i, LEVEL)], covariances[cell(i, i)]
        for a in range(slots):
            means[i, a] *= fade[a]
            with_level[a] *= fade[a]
            variance[a] = prior + (variance[a] - prior) * fade[a] ** 2
        for j in range(1, i):
            covariance = covariances[cell(i, j)]
            for a in range(slots):
                covariance[a] *= fade[a] ** 2


@kernel
def copy_account(ensemble: Ensemble, source: int, target: int) -> None:
    for i in range(len(ensemble.means)):
        ensemble.means[i, target] = ensemble.means[i, source]
        ensemble.velocities[i, target] = 0.0
    for i in range(len(ensemble.covariances)):
        ensemble.covariances[i, target] = ensemble.covariances[i, source]


@kernel
def heaviest(ensemble: Ensemble, start: int, stop: int) -> int:
    best = start
    for a in range(start + 1, stop):
        if ensemble.accounts[a].weight > ensemble.accounts[best].weight:
            best = a
    return best
