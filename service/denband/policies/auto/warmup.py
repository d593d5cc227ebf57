"""The first expert, fitted afresh to the first rewards until their units and noise are known."""

from math import exp, log, sqrt

from denband.compiled import kernel
from denband.policies.auto.accounts import correct, predict
from denband.policies.auto.layout import LEVEL, WARM_UP, Ensemble, Scratch
from denband.policies.auto.priors import forget_column, open_column, set_column
from denband.policies.auto.scales import TINY, note_value, pool_squares
from denband.policies.auto.tuning import LEVEL_DOUBT, NOISE_CONFIDENCE, NOISE_GUESS, THROUGH_ORIGIN
from denband.policies.policy import Floats

REWARD, OFFSET = 0, 1
NOISE_SHARES = (1e-4, 1e-3, 4e-3, 0.016, 0.06, 0.25, 1.0, 4.0, 16.0)


@kernel
def remember(ensemble: Ensemble, features: Floats, reward: float, offset: float) -> None:
    totals = ensemble.totals[0]
    kept = ensemble.early[totals.early]
    kept[REWARD], kept[OFFSET] = reward, offset
    for i in range(len(features)):
        kept[OFFSET + 1 + i] = features[i]
    totals.early += 1


@kernel
def centred(ensemble: Ensemble, n: int, i: int) -> float:
    value: float = ensemble.early[n, OFFSET + i] - ensemble.columns[i].centre
    return value if abs(value) > TINY else 0.0


@kernel
def measure_columns(ensemble: Ensemble) -> None:
    """Centre the columns that stay far from zero, such as a constant or a year, and take every column's size."""
    totals, early = ensemble.totals[0], ensemble.early
    count, active = totals.early, 0
    for i in range(1, len(ensemble.columns)):
        column, first = ensemble.columns[i], early[0, OFFSET + i]
        total = squares = 0.0
        for n in range(count):
            total += early[n, OFFSET + i] - first
            squares += (early[n, OFFSET + i] - first) ** 2
        mean, variance = first + total / count, squares / count - (total / count) ** 2
        is_far = count >= 8 and mean**2 > 16 * variance
        column.centre = mean if is_far and not column.told_variance else 0.0
        forget_column(ensemble, i)
        for n in range(count):
            value = centred(ensemble, n, i)
            if value:
                note_value(column, value)
                active += 1
    totals.rows, totals.active = count, max(1.0, active / count)
    pool_squares(ensemble)


@kernel
def fit_noise(ensemble: Ensemble, work: Floats) -> tuple[float, float]:
    """Set the noise and the spread by marginal likelihood, and return the level's prior mean and variance.

    `work` holds the rows' Gram matrix above its diagonal and a Cholesky factor below.
    """
    totals, early = ensemble.totals[0], ensemble.early
    count = totals.early
    lengths, ones, targets = work[count], work[count + 1], work[count + 2]
    for n in range(count):
        for m in range(n + 1):
            product = 0.0
            for i in range(1, len(ensemble.columns)):
                square = ensemble.columns[i].pooled
                if square:
                    product += centred(ensemble, n, i) * centred(ensemble, m, i) / square
            work[m, n] = product / totals.active
        lengths[n] = work[n, n]
    usual = 0.0
    for n in range(count):
        usual += (early[n, REWARD] - early[n, OFFSET]) / count

    top = -1e300
    total = at_origin = log_share = log_scale = 0.0
    for share in NOISE_SHARES:
        log_volume = one_one = one_target = target_target = 0.0
        for n in range(count):
            one, target, pivot = 1.0, early[n, REWARD] - early[n, OFFSET] - usual, lengths[n] + share
            for m in range(n):
                value = work[m, n]
                for k in range(m):
                    value -= work[n, k] * work[m, k]
                value = work[n, m] = value / work[m, m]
                one, target, pivot = one - value * ones[m], target - value * targets[m], pivot - value**2
            root = work[n, n] = sqrt(max(pivot, share))
            ones[n], targets[n] = one / root, target / root
            log_volume += log(root)
            one_one += ones[n] ** 2
            one_target += ones[n] * targets[n]
            target_target += targets[n] ** 2
        # The last fit always frees the level, so that a wrong guess at it cannot later pass for a change.
        for through_origin in (False, True):
            if through_origin:
                misfit = target_target + 2 * usual * one_target + usual**2 * one_one
                evidence = log(THROUGH_ORIGIN) if count < WARM_UP else -1e9
            else:
                # The level's prior is centred on zero, and wide enough to reach the rewards.
                width = 1 + usual**2 / totals.signal
                level = one_target / one_one
                misfit = target_target - level * one_target + (usual + level) ** 2 / (width + 1 / one_one)
                evidence = log(1 - THROUGH_ORIGIN) - log(1 + width * one_one) / 2
            misfit = max(misfit, 1e-9 * totals.signal)
            evidence -= log_volume + count / 2 * log(misfit) + NOISE_CONFIDENCE / 2 * log(share / NOISE_GUESS) ** 2
            rescale, weight = exp(min(top - evidence, 0.0)), exp(min(evidence - top, 0.0))
            top = max(top, evidence)
            total = total * rescale + weight
            at_origin = at_origin * rescale + weight * through_origin
            log_share = log_share * rescale + weight * log(share)
            log_scale = log_scale * rescale + weight * log(misfit / count)
    scale, free = exp(log_scale / total), 1 - at_origin / total
    totals.spread, totals.noise = scale / totals.active, scale * exp(log_share / total)
    totals.noise_count = max(4.0, count - totals.active)
    if free > 0.5:
        return usual, 4 * scale
    return 0.0, scale * max(free**2, 1e-6)


@kernel
def refit(ensemble: Ensemble, scratch: Scratch, work: Floats) -> None:
    """Choose units, noise and priors from all the rows so far, and learn those rows again."""
    totals, early = ensemble.totals[0], ensemble.early
    measure_columns(ensemble)
    if totals.counted or totals.rewards.distinct == 1:
        totals.spread = totals.signal / totals.active
        if not totals.counted:
            totals.noise, totals.noise_count = totals.signal, 4.0
        level, doubt = 0.0, LEVEL_DOUBT * totals.signal
        for n in range(totals.early):
            level += (early[n, REWARD] - early[n, OFFSET]) / totals.early
        if totals.early == 1:
            # A lone reward is credited to its row's features, which gives the next choice a direction.
            level, doubt, totals.noise = 0.0, 0.25 * totals.signal, 0.1 * totals.signal
    else:
        level, doubt = fit_noise(ensemble, work)
    set_column(ensemble, LEVEL, level, doubt)
    for i in range(1, len(ensemble.columns)):
        if ensemble.columns[i].extent.count:
            open_column(ensemble, i)
    for n in range(totals.early):
        for i in range(1, len(ensemble.columns)):
            scratch.row[i] = centred(ensemble, n, i)
        error = early[n, REWARD] - early[n, OFFSET] - predict(ensemble, scratch)
        scratch.shrink[0] = 1 / (scratch.doubt[0] + totals.noise)
        scratch.step[0] = error * scratch.shrink[0]
        correct(ensemble, scratch)
    totals.next_fit = totals.early + 1 + totals.early // 8
