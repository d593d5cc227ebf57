"""Bringing back a retired expert that the posterior has not chosen.

Among few rows, a change hypothesis learns a returning taste so fast that the expert who knows it may never outweigh it.
"""

import numpy as np

from denband.policies.auto.announcing.reversals import Overtakings, leads
from denband.policies.auto.inspection import covariance_of
from denband.policies.auto.layout import DRIFT_MODELS, FIRST_RETIRED, LEVEL, WITH_COLUMN, Ensemble
from denband.policies.auto.tuning import LEAST_AGREEMENT, LEAST_RECALL_ODDS, RECALL_VARIANCE
from denband.policies.policy import Floats


def recall(ensemble: Ensemble, successor: int, rows: Floats, overtook: Overtakings) -> int | None:
    """The slot of the likeliest retired expert that has the new order, which is given all that the successor knows."""
    if successor >= FIRST_RETIRED or not ensemble.totals[0]["has_few_rows"]:
        return None
    weights = ensemble.hypotheses["weight"]
    # A drift model has gathered its weight over all the time that it followed the change.
    least_weight = 0.0 if successor < DRIFT_MODELS else LEAST_RECALL_ODDS * weights[successor]
    for slot in (FIRST_RETIRED + np.argsort(-weights[FIRST_RETIRED:], kind="stable")).tolist():
        if weights[slot] > least_weight:
            lead, doubt = leads(ensemble, slot, rows)
            if (lead > doubt)[overtook].mean() > LEAST_AGREEMENT:
                _fuse(ensemble, successor, slot)
                return int(slot)
    return None


def _fuse(ensemble: Ensemble, successor: int, retired: int) -> None:
    """A Kalman step from the successor's belief, with the retired expert's as a noisy observation.

    The retired belief alone would be sure of whatever has changed since it served, and soon be rejected again.
    """
    priors = ensemble.columns["prior"].copy()
    priors[LEVEL] = ensemble.totals[0]["signal"]
    covariance = covariance_of(ensemble, successor)
    total = covariance + covariance_of(ensemble, retired) + np.diag(RECALL_VARIANCE * priors)
    # Columns may differ in size by many powers of ten, and an unseen one has no variance.
    sizes = np.sqrt(np.where(priors > 0, priors, 1.0))
    units = np.outer(sizes, sizes)
    gain = covariance @ (np.linalg.pinv(total / units, hermitian=True) / units)

    means, terms = ensemble.means, ensemble.level_terms
    means[:, retired] = means[:, successor] + gain @ (means[:, retired] - means[:, successor])
    ensemble.covariances[:, retired] = (covariance - gain @ covariance)[np.tril_indices(len(means))]
    terms[..., retired] = terms[..., successor]
    terms[:, WITH_COLUMN:, retired] -= terms[:, WITH_COLUMN:, retired] @ gain.T
