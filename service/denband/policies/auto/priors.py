"""The prior on each column's coefficient: set when the column is first seen, and revised as the scale is learned."""

from denband.compiled import kernel
from denband.policies.auto.hypotheses import most_probable
from denband.policies.auto.kalman import correct, correct_level
from denband.policies.auto.layout import ADDEND, CHECKPOINT, LEVEL, MULTIPLIER, WITH_COLUMN, Ensemble, Scratch, cell
from denband.policies.auto.scales import hit_rate, is_stuck, pool_squares, sparsity
from denband.policies.auto.tuning import EFFECT_PSEUDOCOUNT, LARGEST_EFFECT_SHARE, SPARSE_SIGNAL, SPARSE_SIGNAL_HITS
from denband.policies.guard import clear_extent

# A prior is left alone until it is off by this factor.
TOLERANCE = 1.3


@kernel
def set_column(ensemble: Ensemble, i: int, mean: float, variance: float) -> None:
    """In every hypothesis, make a column's coefficient independent of the others."""
    columns, slots = ensemble.means.shape
    for h in range(slots):
        for j in range(columns):
            ensemble.covariances[cell(i, j), h] = 0.0
        ensemble.covariances[cell(i, i), h] = variance
        ensemble.means[i, h], ensemble.velocities[i, h] = mean, 0.0
        for term in (MULTIPLIER, ADDEND):
            ensemble.level_terms[term, WITH_COLUMN + i, h] = 0.0


@kernel
def forget_column(ensemble: Ensemble, i: int) -> None:
    column = ensemble.columns[i]
    clear_extent(column.extent)
    column.square = column.pooled = 0.0
    column.prior = column.given_variance
    set_column(ensemble, i, column.given_mean, column.given_variance)


@kernel
def set_prior(ensemble: Ensemble, i: int) -> None:
    """Give a column its prior, now that its size is known."""
    column = ensemble.columns[i]
    column.prior = ensemble.totals[0].effect_variance / column.pooled
    variance = min(column.given_variance, column.prior) if column.given_variance else column.prior
    set_column(ensemble, i, column.given_mean, variance)


@kernel
def discount_evidence(ensemble: Ensemble, factor: float) -> None:
    """Widen every belief, because the rewards were this many times noisier than was thought.

    The priors widen too, until `revise_prior` brings them back and so shrinks the coefficients.
    """
    columns, slots = ensemble.means.shape
    for i in range(columns):
        ensemble.columns[i].prior *= factor
    for i in range(len(ensemble.covariances)):
        for h in range(slots):
            ensemble.covariances[i, h] *= factor


@kernel
def estimate_effect_variance(ensemble: Ensemble) -> None:
    """Estimate how much one feature moves the reward, by MacKay's evidence update on the leading hypothesis."""
    totals = ensemble.totals[0]
    leader = most_probable(ensemble, 0, min(CHECKPOINT, len(ensemble.hypotheses)))
    pool_squares(ensemble)
    explained = EFFECT_PSEUDOCOUNT * totals.signal / totals.active
    determined = EFFECT_PSEUDOCOUNT
    for i in range(1, len(ensemble.columns)):
        column = ensemble.columns[i]
        if column.extent.count:
            explained += ensemble.means[i, leader] ** 2 * column.pooled
            determined += max(0.0, 1 - ensemble.covariances[cell(i, i), leader] / column.prior)
    # A few great arms among many alike are far out in a Gaussian's tail. They would be shrunk, and others never sought.
    least = max(
        least_effect_variance(ensemble), LARGEST_EFFECT_SHARE * sparsity(ensemble) * largest_effect(ensemble, leader)
    )
    totals.effect_variance = min(max(explained / determined, least), 100 * totals.signal)


@kernel
def least_effect_variance(ensemble: Ensemble) -> float:
    """The first hits on sparse rows are a poor arm's, and say little of how good the best may be."""
    totals = ensemble.totals[0]
    if not totals.counted:
        return 0.0
    rate = hit_rate(totals)
    youth = SPARSE_SIGNAL_HITS / (SPARSE_SIGNAL_HITS + totals.learned * rate)
    return float(youth * sparsity(ensemble) * min(SPARSE_SIGNAL, rate) * totals.noise / totals.active)


@kernel
def largest_effect(ensemble: Ensemble, leader: int) -> float:
    """Squared, under the leading hypothesis or a past expert."""
    largest = 0.0
    for h in range(len(ensemble.hypotheses)):
        is_past = h == CHECKPOINT or ensemble.hypotheses[h].retired_at > 0
        if h == leader or is_past:
            for i in range(1, len(ensemble.columns)):
                largest = max(largest, ensemble.means[i, h] ** 2 * ensemble.columns[i].pooled)
    return largest


@kernel
def revise_prior(ensemble: Ensemble, scratch: Scratch) -> None:
    """Bring the next column's prior up to date.

    Changing a prior's precision is the same as observing a coefficient of zero, with the difference as the
    observation's precision. That holds for a negative difference too, but for measured rewards the means then stay.
    Their changes may be far wider than the prior, and undoing a shrinkage that never happened would inflate them.
    """
    totals = ensemble.totals[0]
    columns, slots = ensemble.means.shape
    i = totals.revised = (totals.revised + 1) % columns
    column = ensemble.columns[i]
    if i == LEVEL and not is_stuck(totals.rewards):
        estimate_effect_variance(ensemble)
    if not column.extent.count:
        return
    prior = min(totals.effect_variance / column.pooled, 4 * column.prior)
    if 1 / TOLERANCE < prior / column.prior < TOLERANCE:
        return
    prior = max(prior, 1e-4 * column.prior)
    precision = 1 / prior - 1 / column.prior
    for h in range(slots):
        variance = ensemble.covariances[cell(i, i), h]
        # A change hypothesis that is wider than the prior does not hold the precision that would be taken back.
        scratch.shrink[h] = precision / (1 + precision * variance) if variance < 1.01 * column.prior else 0.0
        scratch.step[h] = -scratch.shrink[h] * ensemble.means[i, h] if totals.counted or precision > 0 else 0.0
        for j in range(columns):
            scratch.gains[j, h] = ensemble.covariances[cell(i, j), h]
        for term in (MULTIPLIER, ADDEND):
            scratch.level_gains[term, h] = ensemble.level_terms[term, WITH_COLUMN + i, h]
    correct_level(ensemble, scratch)
    correct(ensemble, scratch, scratch.no_decay)
    column.prior = prior
