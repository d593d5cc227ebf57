"""The first expert, fitted afresh to the first rewards until their units and noise are known."""

from math import exp, log, sqrt
from typing import NamedTuple

from denband.compiled import inlined, kernel
from denband.policies.auto.kalman import correct, predict
from denband.policies.auto.layout import LEVEL, STEADY, WARM_UP, Ensemble, Record, Scratch
from denband.policies.auto.priors import forget_column, least_effect_variance, set_column, set_prior
from denband.policies.auto.scales import TINY, observe_value, pool_squares
from denband.policies.auto.tuning import LEVEL_VARIANCE, NOISE_GUESS, NOISE_PRECISION, THROUGH_ORIGIN
from denband.policies.policy import Floats

REWARD, OFFSET = 0, 1
# The ratios of noise to signal that a fit tries.
NOISE_SHARES = (1e-4, 1e-3, 4e-3, 0.016, 0.06, 0.25, 1.0, 4.0, 16.0)


class QuadraticForms(NamedTuple):
    """With K the rows' Gram matrix plus noise, and y their centred targets."""

    log_volume: float  # ½ log det K
    one_one: float  # 1ᵀK⁻¹1
    one_target: float  # 1ᵀK⁻¹y
    target_target: float  # yᵀK⁻¹y


@kernel
def store_row(ensemble: Ensemble, features: Floats, reward: float, offset: float) -> None:
    totals = ensemble.totals[0]
    stored = ensemble.warm_up[totals.warm_up_count]
    stored[REWARD], stored[OFFSET] = reward, offset
    for i in range(len(features)):
        stored[OFFSET + 1 + i] = features[i]
    totals.warm_up_count += 1


@inlined
def centred(ensemble: Ensemble, n: int, i: int) -> float:
    value: float = ensemble.warm_up[n, OFFSET + i] - ensemble.columns[i].centre
    return value if abs(value) > TINY else 0.0


@kernel
def measure_columns(ensemble: Ensemble) -> None:
    """Centre the columns that stay far from zero, such as a constant or a year, and take every column's size."""
    totals, warm_up = ensemble.totals[0], ensemble.warm_up
    count, active = totals.warm_up_count, 0
    for i in range(1, len(ensemble.columns)):
        column, first = ensemble.columns[i], warm_up[0, OFFSET + i]
        total = squares = 0.0
        for n in range(count):
            total += warm_up[n, OFFSET + i] - first
            squares += (warm_up[n, OFFSET + i] - first) ** 2
        mean, variance = first + total / count, squares / count - (total / count) ** 2
        is_far = count >= 8 and mean**2 > 16 * variance
        column.centre = mean if is_far and not column.given_variance else 0.0
        forget_column(ensemble, i)
        for n in range(count):
            value = centred(ensemble, n, i)
            if value:
                observe_value(column, value)
                active += 1
    totals.rows, totals.active = count, max(1.0, active / count)
    pool_squares(ensemble)


@inlined
def target(ensemble: Ensemble, n: int) -> float:
    """The part of a stored reward that its row must explain."""
    return float(ensemble.warm_up[n, REWARD] - ensemble.warm_up[n, OFFSET])


@kernel
def mean_target(ensemble: Ensemble) -> float:
    count, mean = ensemble.totals[0].warm_up_count, 0.0
    for n in range(count):
        mean += target(ensemble, n) / count
    return mean


@kernel
def fill_gram(ensemble: Ensemble, work: Floats) -> None:
    """Put the scaled rows' Gram matrix above the diagonal of `work`, and its diagonal in the next row."""
    totals = ensemble.totals[0]
    count = totals.warm_up_count
    for n in range(count):
        for m in range(n + 1):
            product = 0.0
            for i in range(1, len(ensemble.columns)):
                square = ensemble.columns[i].pooled
                if square:
                    product += centred(ensemble, n, i) * centred(ensemble, m, i) / square
            work[m, n] = product / totals.active
        work[count, n] = work[n, n]


@kernel
def whiten(ensemble: Ensemble, work: Floats, noise_share: float, usual: float) -> QuadraticForms:
    """Factor the Gram matrix plus noise, by Cholesky, into the lower triangle of `work`, and solve with it."""
    count = ensemble.totals[0].warm_up_count
    diagonal, ones, targets = work[count], work[count + 1], work[count + 2]
    log_volume = one_one = one_target = target_target = 0.0
    for n in range(count):
        one = 1.0
        residual = target(ensemble, n) - usual
        pivot = diagonal[n] + noise_share
        for m in range(n):
            value = work[m, n]
            for k in range(m):
                value -= work[n, k] * work[m, k]
            value = work[n, m] = value / work[m, m]
            one -= value * ones[m]
            residual -= value * targets[m]
            pivot -= value**2
        root = work[n, n] = sqrt(max(pivot, noise_share))
        ones[n], targets[n] = one / root, residual / root
        log_volume += log(root)
        one_one += ones[n] ** 2
        one_target += ones[n] * targets[n]
        target_target += targets[n] ** 2
    return QuadraticForms(log_volume, one_one, one_target, target_target)


@kernel
def fit_level(totals: Record, forms: QuadraticForms, usual: float, through_origin: bool) -> tuple[float, float]:
    """The weighted squared error, and the level's part of the log evidence, for a level of zero or a free one."""
    _, one_one, one_target, target_target = forms
    if through_origin:
        squares = target_target + 2 * usual * one_target + usual**2 * one_one
        # The last fit always frees the level, so that a wrong guess at it cannot later pass for a change.
        evidence = log(THROUGH_ORIGIN) if totals.warm_up_count < WARM_UP else -1e9
    else:
        # The level's prior is centred on zero, and wide enough to reach the rewards.
        width = 1 + usual**2 / totals.signal
        level = one_target / one_one
        squares = target_target - level * one_target + (usual + level) ** 2 / (width + 1 / one_one)
        evidence = log(1 - THROUGH_ORIGIN) - log(1 + width * one_one) / 2
    return max(squares, 1e-9 * totals.signal), evidence


@kernel
def fit_noise(ensemble: Ensemble, work: Floats) -> tuple[float, float]:
    """Set the noise and the effect variance by marginal likelihood, and return the level's prior mean and variance.

    The estimates are posterior means over a grid: each of `NOISE_SHARES`, with and without a level.
    """
    totals = ensemble.totals[0]
    count, usual = totals.warm_up_count, mean_target(ensemble)
    fill_gram(ensemble, work)
    # Sums are stored relative to the best evidence so far, so that they cannot overflow.
    best = -1e300
    total = at_origin = log_share = log_scale = 0.0
    for share in NOISE_SHARES:
        forms = whiten(ensemble, work, share, usual)
        for through_origin in (False, True):
            squares, evidence = fit_level(totals, forms, usual, through_origin)
            evidence -= (
                forms.log_volume + count / 2 * log(squares) + NOISE_PRECISION / 2 * log(share / NOISE_GUESS) ** 2
            )
            rescale, weight = exp(min(best - evidence, 0.0)), exp(min(evidence - best, 0.0))
            best = max(best, evidence)
            total = total * rescale + weight
            at_origin = at_origin * rescale + weight * through_origin
            log_share = log_share * rescale + weight * log(share)
            log_scale = log_scale * rescale + weight * log(squares / count)
    scale = exp(log_scale / total)
    totals.effect_variance = scale / totals.active
    totals.noise = scale * exp(log_share / total)
    totals.noise_count = max(4.0, count - totals.active)
    chance_of_level = 1 - at_origin / total
    if chance_of_level > 0.5:
        return usual, 4 * scale
    return 0.0, scale * max(chance_of_level**2, 1e-6)


@kernel
def guess_noise(ensemble: Ensemble) -> tuple[float, float]:
    """As `fit_noise`, for rewards that are counted or have never varied, where their moments say all that is known."""
    totals = ensemble.totals[0]
    totals.effect_variance = max(totals.signal / totals.active, least_effect_variance(ensemble))
    if not totals.counted:
        totals.noise, totals.noise_count = totals.signal, 4.0
    if totals.warm_up_count == 1:
        # A lone reward is credited to its row's features, which gives the next choice a direction.
        totals.noise = 0.1 * totals.signal
        return 0.0, 0.25 * totals.signal
    return mean_target(ensemble), LEVEL_VARIANCE * totals.signal


@kernel
def is_refit_due(totals: Record, had_varied: bool) -> bool:
    """Fits thin out, but the first reward that differs and the last of the warm-up each get one."""
    first_to_vary = not had_varied and totals.rewards.distinct > 1
    return bool(totals.warm_up_count >= totals.next_fit or totals.warm_up_count == WARM_UP or first_to_vary)


@kernel
def refit(ensemble: Ensemble, scratch: Scratch, work: Floats) -> None:
    """Choose units, noise and priors from all n rows so far, and learn those rows again. `work` is (n + 3, n)."""
    totals = ensemble.totals[0]
    measure_columns(ensemble)
    if totals.counted or totals.rewards.distinct == 1:
        level, level_variance = guess_noise(ensemble)
    else:
        level, level_variance = fit_noise(ensemble, work)
    set_column(ensemble, LEVEL, level, level_variance)
    for i in range(1, len(ensemble.columns)):
        if ensemble.columns[i].extent.count:
            set_prior(ensemble, i)
    for h in range(len(ensemble.hypotheses)):
        scratch.step[h] = scratch.shrink[h] = 0.0
    for n in range(totals.warm_up_count):
        for i in range(1, len(ensemble.columns)):
            scratch.row[i] = centred(ensemble, n, i)
        predict(ensemble, scratch)
        error = target(ensemble, n) - scratch.predicted_mean[STEADY]
        scratch.shrink[STEADY] = 1 / (scratch.predicted_variance[STEADY] + totals.noise)
        scratch.step[STEADY] = error * scratch.shrink[STEADY]
        correct(ensemble, scratch, scratch.no_decay)
    totals.next_fit = totals.warm_up_count + 1 + totals.warm_up_count // 8
