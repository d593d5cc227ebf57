"""The Kalman filter that every hypothesis runs, with mean m and covariance P, on a centred row z.

predict:    f = zᵀm,    v = zᵀPz,    gain = Pz
correct:    m ← m + step·gain,    P ← P − shrink·gain·gainᵀ
drift:      m ← (1 − q)(m + u),    P ← (1 − q)²P + (1 − (1 − q)²)Λ

The likelihood sets `step` and `shrink`. The drift model sets the rate q, and Λ is the prior. The velocity u is zero
unless the model is a trend, which learns it from the filter's own steps, as Holt's smoothing does.
"""

from math import sqrt

from denband.compiled import inlined, kernel
from denband.policies.auto.layout import CHECKPOINT, LEVEL, STEADY, WALKS, Ensemble, Scratch, cell
from denband.policies.auto.tuning import DAMPING, MOMENTUM, SLOWEST_DRIFT, TREND_RATIO, WALK_RATIO


@kernel
def predict(ensemble: Ensemble, scratch: Scratch) -> float:
    """Fill in every hypothesis's gain, mean and variance for the row, and return the ensemble's mean."""
    means, covariances = ensemble.means, ensemble.covariances
    row, gains = scratch.row, scratch.gains
    predicted_mean, predicted_variance = scratch.predicted_mean, scratch.predicted_variance
    columns, slots = means.shape
    for h in range(slots):
        predicted_mean[h] = predicted_variance[h] = 0.0
    for i in range(columns):
        for h in range(slots):
            gains[i, h] = 0.0
        for j in range(columns):
            value = row[j]
            if value:
                covariance = covariances[cell(i, j)]
                for h in range(slots):
                    gains[i, h] += covariance[h] * value
        value = row[i]
        if value:
            for h in range(slots):
                predicted_mean[h] += means[i, h] * value
                predicted_variance[h] += gains[i, h] * value
    mean = 0.0
    for h in range(slots):
        predicted_variance[h] = max(predicted_variance[h], 0.0)
        mean += ensemble.hypotheses[h].weight * predicted_mean[h]
    return mean


@kernel
def drift_rate(drift_model: int) -> float:
    """The share of each coefficient that is renewed in a round."""
    if drift_model == STEADY:
        return 0.0
    if drift_model <= WALKS:
        return SLOWEST_DRIFT * WALK_RATIO ** (drift_model - 1)
    return SLOWEST_DRIFT * TREND_RATIO ** (drift_model - WALKS - 1)


@kernel
def correct(ensemble: Ensemble, scratch: Scratch) -> None:
    """Move every hypothesis along its gain."""
    means, covariances = ensemble.means, ensemble.covariances
    gains, shrink = scratch.gains, scratch.shrink
    columns, slots = means.shape
    for i in range(columns):
        for h in range(slots):
            means[i, h] += scratch.step[h] * gains[i, h]
        for j in range(i + 1):
            covariance = covariances[cell(i, j)]
            for h in range(slots):
                covariance[h] -= shrink[h] * gains[i, h] * gains[j, h]


@inlined
def set_drift_rates(ensemble: Ensemble, scratch: Scratch) -> None:
    """Fill in each hypothesis's decay, and for a trend the momentum, which follows the filter's steady-state gain."""
    totals = ensemble.totals[0]
    columns, slots = ensemble.means.shape
    for h in range(slots):
        drift_model = ensemble.hypotheses[h].drift_model if h < CHECKPOINT else STEADY
        rate = drift_rate(drift_model)
        scratch.decay[h] = 1 - rate
        gain = sqrt(2 * rate * totals.effect_variance / totals.noise * totals.active / columns)
        scratch.momentum[h] = MOMENTUM * min(gain, 1 / totals.active) if drift_model > WALKS else 0.0


@kernel
def drift(ensemble: Ensemble, scratch: Scratch) -> None:
    """Let a round pass: coefficients follow their velocity and decay towards the prior, which bounds their variance."""
    totals = ensemble.totals[0]
    means, velocities, covariances = ensemble.means, ensemble.velocities, ensemble.covariances
    decay, momentum = scratch.decay, scratch.momentum
    columns, slots = means.shape
    set_drift_rates(ensemble, scratch)
    for h in range(slots):
        covariances[LEVEL, h] += (1 - decay[h] ** 2) * totals.effect_variance
    for i in range(columns):
        for h in range(slots):
            velocities[i, h] += momentum[h] * (scratch.step[h] * scratch.gains[i, h] - DAMPING * velocities[i, h])
            means[i, h] += velocities[i, h]
        if i == LEVEL:
            continue
        prior = ensemble.columns[i].prior
        with_level, variance = covariances[cell(i, LEVEL)], covariances[cell(i, i)]
        for h in range(slots):
            means[i, h] *= decay[h]
            with_level[h] *= decay[h]
            variance[h] = prior + (variance[h] - prior) * decay[h] ** 2
        for j in range(1, i):
            covariance = covariances[cell(i, j)]
            for h in range(slots):
                covariance[h] *= decay[h] ** 2
