"""The Kalman filter that every hypothesis runs, with mean m and covariance P, on a centred row z.

predict:    f = zᵀm,    v = zᵀPz,    gain = Pz
correct:    m ← m + step·gain,    P ← P − shrink·gain·gainᵀ
drift:      m ← (1 − q)(m + u),    P ← (1 − q)²P + (1 − (1 − q)²)Λ

The likelihood sets `step` and `shrink`. The drift model sets the rate q, and Λ is the prior. The velocity u is zero
unless the model is a trend, which learns it from the filter's own steps, as Holt's smoothing does.

The level terms turn f into p + M(f − p) + A, where the pivot p is the lowest counted reward, or 0. They are part of
the filter's state, which is linearised around its mean.
"""

from math import sqrt

from denband.compiled import inlined, kernel
from denband.policies.auto.layout import (
    ADDEND,
    CHECKPOINT,
    DRIFT_MODELS,
    FALL,
    FIRST_SWING,
    LEVEL,
    MEAN,
    MULTIPLIER,
    RISE,
    STEADY,
    VELOCITY,
    WALKS,
    WITH_COLUMN,
    WITH_TERM,
    Ensemble,
    Record,
    Scratch,
    cell,
)
from denband.policies.auto.tuning import (
    DAMPING,
    FAST_DRIFT,
    HIGHEST_SWING,
    LOWEST_SWING,
    MOMENTUM,
    SLOWEST_DRIFT,
    SLOWEST_SWING,
    SWING_DAMPING,
    SWING_MOMENTUM,
    SWING_RATIO,
    SWING_VARIANCE,
    TREND_RATIO,
    WALK_RATIO,
)
from denband.policies.policy import Floats

# A dead feed leaves this much of the differences between arms, so that they keep their order.
LEAST_MULTIPLIER = 0.01
# Rewards that lie over this many standard deviations from zero are taken to be added to, and not multiplied.
FAR_FROM_ZERO = 30.0
MOST_MOMENTUM = 0.1


@kernel
def predict(ensemble: Ensemble, scratch: Scratch) -> None:
    """Fill in every hypothesis's gain, mean and variance for the row."""
    # The warm-up has one slot. Knowing that, the compiler drops the loops over slots, which then cost most.
    if len(ensemble.hypotheses) == 1:
        predict_slots(ensemble, scratch, 1)
    else:
        predict_slots(ensemble, scratch, len(ensemble.hypotheses))


@inlined
def predict_slots(ensemble: Ensemble, scratch: Scratch, slots: int) -> None:
    row, gains, mean, variance = scratch.row, scratch.gains, scratch.predicted_mean, scratch.predicted_variance
    for h in range(slots):
        mean[h] = variance[h] = 0.0
    for i in range(len(row)):
        for h in range(slots):
            gains[i, h] = 0.0
    for j in range(len(row)):
        value = row[j]
        if value:
            for i in range(len(row)):
                covariance = ensemble.covariances[cell(i, j)]
                for h in range(slots):
                    gains[i, h] += covariance[h] * value
    for i in range(len(row)):
        value = row[i]
        if value:
            for h in range(slots):
                mean[h] += ensemble.means[i, h] * value
                variance[h] += gains[i, h] * value
    for h in range(slots):
        variance[h] = max(variance[h], 0.0)


@kernel
def pivot(totals: Record) -> float:
    return float(totals.base if totals.counted else 0.0)


@kernel
def room_to_multiply(totals: Record) -> float:
    """The share that is kept of any doubt about the multiplier."""
    return float(1 / (1 + (totals.rewards.mean - pivot(totals)) ** 2 / (FAR_FROM_ZERO**2 * totals.signal)))


@inlined
def at_level(ensemble: Ensemble, h: int, plain: float) -> float:
    """A hypothesis's mean for a row, from what its coefficients alone give."""
    terms = ensemble.level_terms
    return float(plain + terms[MULTIPLIER, MEAN, h] * (plain - pivot(ensemble.totals[0])) + terms[ADDEND, MEAN, h])


@kernel
def predict_level(ensemble: Ensemble, scratch: Scratch) -> None:
    """Bring the level terms into what `predict` has filled in."""
    multiplier, addend = ensemble.level_terms[MULTIPLIER], ensemble.level_terms[ADDEND]
    gains, level_gains, plain = scratch.gains, scratch.level_gains, scratch.plain_mean
    (columns, slots), origin = ensemble.means.shape, pivot(ensemble.totals[0])
    for h in range(slots):
        plain[h] = scratch.predicted_mean[h]
        level_gains[MULTIPLIER, h] = level_gains[ADDEND, h] = 0.0
    for i in range(columns):
        value, with_multiplier, with_addend = scratch.row[i], multiplier[WITH_COLUMN + i], addend[WITH_COLUMN + i]
        for h in range(slots):
            gains[i, h] += multiplier[MEAN, h] * gains[i, h] + (plain[h] - origin) * with_multiplier[h] + with_addend[h]
        if value:
            for h in range(slots):
                level_gains[MULTIPLIER, h] += value * with_multiplier[h]
                level_gains[ADDEND, h] += value * with_addend[h]
    for h in range(slots):
        slope, height = 1 + multiplier[MEAN, h], plain[h] - origin
        variance = slope**2 * scratch.predicted_variance[h]
        for term in (MULTIPLIER, ADDEND):
            through_columns = slope * level_gains[term, h]
            direct = height * multiplier[WITH_TERM + term, h] + addend[WITH_TERM + term, h]
            level_gains[term, h] = through_columns + direct
            variance += (2 * through_columns + direct) * (height if term == MULTIPLIER else 1.0)
        scratch.predicted_mean[h] = at_level(ensemble, h, plain[h])
        scratch.predicted_variance[h] = max(variance, 0.0)


@kernel
def correct_level(ensemble: Ensemble, scratch: Scratch) -> None:
    """As `correct`, for the level terms. A hypothesis may learn these while its coefficients stay."""
    gains, level_gains, shrink = scratch.gains, scratch.level_gains, scratch.shrink
    columns, slots = ensemble.means.shape
    for term in (MULTIPLIER, ADDEND):
        belief, gain = ensemble.level_terms[term], level_gains[term]
        for h in range(slots):
            belief[MEAN, h] += scratch.step[h] * gain[h]
            belief[WITH_TERM + MULTIPLIER, h] -= shrink[h] * gain[h] * level_gains[MULTIPLIER, h]
            belief[WITH_TERM + ADDEND, h] -= shrink[h] * gain[h] * level_gains[ADDEND, h]
            belief[WITH_TERM + term, h] = max(belief[WITH_TERM + term, h], 0.0)
        for i in range(columns):
            covariance = belief[WITH_COLUMN + i]
            for h in range(slots):
                covariance[h] -= shrink[h] * gain[h] * gains[i, h]
    multipliers = ensemble.level_terms[MULTIPLIER, MEAN]
    for h in range(slots):
        multipliers[h] = max(multipliers[h], LEAST_MULTIPLIER - 1)


@kernel
def tastes_drift(drift_model: int) -> bool:
    return STEADY < drift_model < FIRST_SWING


@kernel
def drift_rate(drift_model: int) -> float:
    """The share of each coefficient that is renewed in a round."""
    if not tastes_drift(drift_model):
        return 0.0
    if drift_model <= WALKS:
        return SLOWEST_DRIFT * WALK_RATIO ** (drift_model - 1)
    return SLOWEST_DRIFT * TREND_RATIO ** (drift_model - WALKS - 1)


@kernel
def may_drift_to_reversal(totals: Record, drift_model: int) -> bool:
    """A fast drift follows even a sudden change, with no rejection. Among few rows, a new order is news even so."""
    renewed = drift_rate(drift_model) * totals.effect_variance * totals.active
    return bool(totals.has_few_rows and renewed > FAST_DRIFT * totals.noise)


@kernel
def correct(ensemble: Ensemble, scratch: Scratch, decay: Floats) -> None:
    """Move every hypothesis along its gain. Its covariance decays in the same pass, which is the main cost."""
    if len(ensemble.hypotheses) == 1:
        correct_slots(ensemble, scratch, decay, 1)
    else:
        correct_slots(ensemble, scratch, decay, len(ensemble.hypotheses))


@inlined
def correct_slots(ensemble: Ensemble, scratch: Scratch, decay: Floats, slots: int) -> None:
    gains, shrink = scratch.gains, scratch.shrink
    for i in range(len(gains)):
        for h in range(slots):
            ensemble.means[i, h] += scratch.step[h] * gains[i, h]
        for j in range(i + 1):
            covariance, kept = ensemble.covariances[cell(i, j)], decay[(i != LEVEL) + (j != LEVEL)]
            for h in range(slots):
                covariance[h] = kept[h] * (covariance[h] - shrink[h] * gains[i, h] * gains[j, h])


@inlined
def set_drift_rates(ensemble: Ensemble, scratch: Scratch) -> None:
    """Fill in each hypothesis's decay, and for a trend the momentum, which follows the filter's steady-state gain."""
    totals = ensemble.totals[0]
    columns, slots = ensemble.means.shape
    for h in range(slots):
        # Only the hypotheses that learn tastes let them drift.
        drift_model = STEADY if h >= CHECKPOINT or RISE <= h <= FALL else ensemble.hypotheses[h].drift_model
        rate = drift_rate(drift_model)
        scratch.decay[1, h], scratch.decay[2, h] = 1 - rate, (1 - rate) ** 2
        gain = sqrt(2 * rate * totals.effect_variance / totals.noise * totals.active / columns)
        scratch.momentum[h] = MOMENTUM * min(gain, 1 / totals.active) if drift_model > WALKS else 0.0
        # Whatever has become of tastes, the level swings as it did.
        swing = (totals.drift_model if h >= CHECKPOINT else drift_model) - FIRST_SWING
        scratch.level_decay[h] = 1 - SLOWEST_SWING * SWING_RATIO**swing if swing >= 0 else 1.0


@kernel
def swing_level(ensemble: Ensemble, scratch: Scratch) -> None:
    """The level terms follow their velocity, and decay towards the last level that was announced."""
    totals, decay = ensemble.totals[0], scratch.level_decay
    columns, slots = ensemble.means.shape
    # As for a trend in tastes, the momentum follows the filter's steady-state gain.
    spread = room_to_multiply(totals) * (totals.rewards.mean - pivot(totals)) ** 2 + totals.signal
    information = SWING_MOMENTUM**2 * 2 * SWING_VARIANCE * spread / totals.noise
    for term in (MULTIPLIER, ADDEND):
        belief, gain, centre = ensemble.level_terms[term], scratch.level_gains[term], totals.shifted[term]
        if term == MULTIPLIER:
            variance = SWING_VARIANCE * room_to_multiply(totals) * (1 + centre) ** 2
        else:
            variance = 0.0 if totals.counted else SWING_VARIANCE * totals.signal
        for h in range(slots):
            momentum = min(sqrt((1 - decay[h]) * information), MOST_MOMENTUM)
            belief[VELOCITY, h] += momentum * (scratch.step[h] * gain[h] - SWING_DAMPING * belief[VELOCITY, h])
            belief[VELOCITY, h] *= momentum > 0
            belief[MEAN, h] += belief[VELOCITY, h] + (1 - decay[h]) * (centre - belief[MEAN, h])
            belief[WITH_TERM + MULTIPLIER, h] *= decay[h] ** 2
            belief[WITH_TERM + ADDEND, h] *= decay[h] ** 2
            belief[WITH_TERM + term, h] += (1 - decay[h] ** 2) * variance
            belief[WITH_COLUMN + LEVEL, h] *= decay[h]
        for i in range(1, columns):
            covariance = belief[WITH_COLUMN + i]
            for h in range(slots):
                covariance[h] *= decay[h] * scratch.decay[1, h]
    multipliers, middle = ensemble.level_terms[MULTIPLIER, MEAN], 1 + totals.shifted[MULTIPLIER]
    for h in range(FIRST_SWING, DRIFT_MODELS):
        multipliers[h] = min(max(multipliers[h], LOWEST_SWING * middle - 1), HIGHEST_SWING * middle - 1)


@kernel
def drift(ensemble: Ensemble, scratch: Scratch) -> None:
    """Let a round pass: coefficients follow their velocity and decay towards the prior. The level only walks."""
    totals, means, velocities = ensemble.totals[0], ensemble.means, ensemble.velocities
    columns, slots = means.shape
    swing_level(ensemble, scratch)
    for i in range(columns):
        prior = totals.effect_variance if i == LEVEL else ensemble.columns[i].prior
        variance, kept = ensemble.covariances[cell(i, i)], scratch.decay[int(i != LEVEL)]
        for h in range(slots):
            moved = scratch.step[h] * scratch.gains[i, h]
            velocities[i, h] += scratch.momentum[h] * (moved - DAMPING * velocities[i, h])
        for h in range(slots):
            means[i, h] = kept[h] * (means[i, h] + velocities[i, h])
            variance[h] += (1 - scratch.decay[2, h]) * prior
