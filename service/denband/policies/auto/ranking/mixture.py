"""The admissible hypotheses as one Gaussian belief, each at its own level."""

import numpy as np

from denband.compiled import entry, inlined, kernel
from denband.policies.auto.kalman import at_level
from denband.policies.auto.layout import ADDEND, LEVEL, MEAN, MULTIPLIER, WITH_COLUMN, WITH_TERM, Ensemble, cell
from denband.policies.auto.tuning import ADMISSIBLE
from denband.policies.policy import Floats

# A level term with less variance than this, in its own units, is known.
LEAST_DOUBT = 1e-9


@entry
def collapse(ensemble: Ensemble, mean: Floats, covariance: Floats) -> None:
    """Add the mixture's mean and packed covariance to arrays of zeros."""
    hypotheses, total = ensemble.hypotheses, 0.0
    for h in range(len(hypotheses)):
        total += hypotheses[h].weight * (hypotheses[h].weight > ADMISSIBLE)
    for h in range(len(hypotheses)):
        if hypotheses[h].weight > ADMISSIBLE or not total:
            for i in range(len(mean)):
                mean[i] += (hypotheses[h].weight / total if total else 1.0) * coefficient_at_level(ensemble, i, h)
    work = np.empty((3, len(mean)))
    gap, first, second = work[0], work[1], work[2]
    for h in range(len(hypotheses)):
        if hypotheses[h].weight > ADMISSIBLE:
            share, scale = hypotheses[h].weight / total, (1 + ensemble.level_terms[MULTIPLIER, MEAN, h]) ** 2
            factor_level_doubt(ensemble, h, first, second)
            for i in range(len(mean)):
                gap[i] = coefficient_at_level(ensemble, i, h) - mean[i]
                for j in range(i + 1):
                    own = ensemble.covariances[cell(i, j), h] - first[i] * first[j] - second[i] * second[j]
                    covariance[cell(i, j)] += share * (scale * own + gap[i] * gap[j])


@inlined
def coefficient_at_level(ensemble: Ensemble, i: int, h: int) -> float:
    """Hypotheses that predict alike may split that differently between coefficients and level terms."""
    plain: float = ensemble.means[i, h]
    return at_level(ensemble, h, plain) if i == LEVEL else plain * float(1 + ensemble.level_terms[MULTIPLIER, MEAN, h])


@kernel
def factor_level_doubt(ensemble: Ensemble, h: int, first: Floats, second: Floats) -> None:
    """Fill in two vectors, whose outer products are the covariance that knowing the level terms would remove.

    That doubt ranks no arm. Nor does showing an arm remove it, so it could keep a poor one on show for good.
    """
    multiplier, addend = ensemble.level_terms[MULTIPLIER], ensemble.level_terms[ADDEND]
    by_first = inverse_deviation(multiplier[WITH_TERM + MULTIPLIER, h], 1.0)
    shared = by_first * multiplier[WITH_TERM + ADDEND, h]
    by_second = inverse_deviation(addend[WITH_TERM + ADDEND, h] - shared**2, ensemble.totals[0].signal)
    for i in range(len(first)):
        first[i] = by_first * multiplier[WITH_COLUMN + i, h]
        second[i] = by_second * (addend[WITH_COLUMN + i, h] - shared * first[i])


@kernel
def inverse_deviation(variance: float, unit: float) -> float:
    return float(1 / np.sqrt(variance)) if variance > LEAST_DOUBT * unit else 0.0


@kernel
def mean_multiplier(ensemble: Ensemble) -> float:
    multiplier = 1.0
    for h in range(len(ensemble.hypotheses)):
        multiplier += ensemble.hypotheses[h].weight * ensemble.level_terms[MULTIPLIER, MEAN, h]
    return multiplier
