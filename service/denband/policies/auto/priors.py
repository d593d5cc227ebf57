"""The prior on each column's weight: set when the column is first seen, and revised as the scale is learned."""

from denband.compiled import kernel
from denband.policies.auto.accounts import correct, heaviest
from denband.policies.auto.layout import LEVEL, TRUSTED, Ensemble, Scratch, cell
from denband.policies.auto.scales import clear_extent, is_stuck, pool_squares
from denband.policies.auto.tuning import SPREAD_CONFIDENCE

# A prior is left alone until it is off by this factor.
TOLERANCE = 1.3


@kernel
def set_column(ensemble: Ensemble, i: int, mean: float, variance: float) -> None:
    """In every account, make a column's weight independent of the others."""
    columns, slots = ensemble.means.shape
    for a in range(slots):
        for j in range(columns):
            ensemble.covariances[cell(i, j), a] = 0.0
        ensemble.covariances[cell(i, i), a] = variance
        ensemble.means[i, a], ensemble.velocities[i, a] = mean, 0.0


@kernel
def forget_column(ensemble: Ensemble, i: int) -> None:
    column = ensemble.columns[i]
    clear_extent(column.extent)
    column.square = column.pooled = 0.0
    column.prior = column.told_variance
    set_column(ensemble, i, column.told_mean, column.told_variance)


@kernel
def open_column(ensemble: Ensemble, i: int) -> None:
    """Give a column its prior, now that its size is known."""
    column = ensemble.columns[i]
    column.prior = ensemble.totals[0].spread / column.pooled
    variance = min(column.told_variance, column.prior) if column.told_variance else column.prior
    set_column(ensemble, i, column.told_mean, variance)


@kernel
def learn_spread(ensemble: Ensemble) -> None:
    """Estimate how much one feature moves the reward, by MacKay's evidence update on the leading account."""
    totals, leader = ensemble.totals[0], heaviest(ensemble, 0, min(TRUSTED, len(ensemble.accounts)))
    pool_squares(ensemble)
    explained, determined = SPREAD_CONFIDENCE * totals.signal / totals.active, SPREAD_CONFIDENCE
    for i in range(1, len(ensemble.columns)):
        column = ensemble.columns[i]
        if column.extent.count:
            explained += ensemble.means[i, leader] ** 2 * column.pooled
            determined += max(0.0, 1 - ensemble.covariances[cell(i, i), leader] / column.prior)
    totals.spread = min(explained / determined, 100 * totals.signal)


@kernel
def review_prior(ensemble: Ensemble, scratch: Scratch) -> None:
    """Bring the next column's prior up to date.

    Changing a prior's precision is the same as observing a weight of zero with the difference, even a negative one.
    """
    totals = ensemble.totals[0]
    columns, slots = ensemble.means.shape
    i = totals.reviewed = (totals.reviewed + 1) % columns
    column = ensemble.columns[i]
    if i == LEVEL and not is_stuck(totals.rewards):
        learn_spread(ensemble)
    if not column.extent.count:
        return
    prior = min(totals.spread / column.pooled, 4 * column.prior)
    if 1 / TOLERANCE < prior / column.prior < TOLERANCE:
        return
    prior = max(prior, 1e-4 * column.prior)
    precision = 1 / prior - 1 / column.prior
    for a in range(slots):
        variance = ensemble.covariances[cell(i, i), a]
        # A rival that is wider than the prior does not hold the precision that would be taken back.
        scratch.shrink[a] = precision / (1 + precision * variance) if variance < 1.01 * column.prior else 0.0
        scratch.step[a] = -scratch.shrink[a] * ensemble.means[i, a]
        for j in range(columns):
            scratch.gains[j, a] = ensemble.covariances[cell(i, j), a]
    correct(ensemble, scratch)
    column.prior = prior
