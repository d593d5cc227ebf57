"""The Kalman filter that every account runs."""

from math import sqrt

from denband.compiled import kernel
from denband.policies.auto.layout import KINDS, LEVEL, STEADY, TRUSTED, WALKS, Ensemble, Scratch, cell
from denband.policies.auto.tuning import DAMPING, MOMENTUM, SLOWEST_PACE, TREND_RATIO, WALK_RATIO

# Weights stop here, since 0 marks an empty slot.
NEGLIGIBLE = 1e-100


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
def drift_rate(pace: int) -> float:
    """The share of each weight that is renewed in a round."""
    if pace == STEADY:
        return 0.0
    if pace <= WALKS:
        return SLOWEST_PACE * WALK_RATIO ** (pace - 1)
    return SLOWEST_PACE * TREND_RATIO ** (pace - WALKS - 1)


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
    for kind in range(KINDS):
        ensemble.accounts[target].seen[kind] = ensemble.accounts[source].seen[kind]
    for i in range(len(ensemble.means)):
        ensemble.means[i, target] = ensemble.means[i, source]
        ensemble.velocities[i, target] = 0.0
    for i in range(len(ensemble.covariances)):
        ensemble.covariances[i, target] = ensemble.covariances[i, source]


@kernel
def weight_of(ensemble: Ensemble, start: int, stop: int) -> float:
    total = 0.0
    for a in range(start, stop):
        total += ensemble.accounts[a].weight
    return total


@kernel
def normalise(ensemble: Ensemble) -> None:
    accounts = ensemble.accounts
    scale = 1 / weight_of(ensemble, 0, len(accounts))
    for a in range(len(accounts)):
        if accounts[a].weight:
            accounts[a].weight = max(accounts[a].weight * scale, NEGLIGIBLE)


@kernel
def heaviest(ensemble: Ensemble, start: int, stop: int) -> int:
    best = start
    for a in range(start + 1, stop):
        if ensemble.accounts[a].weight > ensemble.accounts[best].weight:
            best = a
    return best
