"""How a change hypothesis becomes the expert's view."""

import numpy as np
from numpy.typing import NDArray

from denband.models.crosses.table import Records
from denband.models.sparse import tuning
from denband.models.sparse.auditing.memories import recalled
from denband.models.sparse.forgetting import clear_auditor, renew
from denband.models.sparse.layout import AGES, EVERYTHING, FIELD_LANES, LEVEL, LEVEL_ALONE, Beliefs, Ensemble
from denband.models.sparse.priors import own_variances, priors_of, widen_priors
from denband.policies.policy import Floats

# A mean with no precision behind it would grow with its field's prior, and the prior with it, without end.
MOST_RENEWED = 0.6


def correct_expert(chosen: int, beliefs: Beliefs, ensemble: Ensemble) -> None:
    """Add a hypothesis's errors to the means, and renew each weight by as much as adds its variance.

    A change of everything is seldom one, so it spares the fields in which the rewards speak against it.
    """
    hypothesis, (scope, place) = ensemble.hypotheses[chosen], divmod(chosen - 1, AGES)
    scopes = beliefs.fields.used["scope"][beliefs.crosses.records["field"][ensemble.watched["entry"]]]
    watched = ensemble.watched[(scopes == scope) | (scope < LEVEL_ALONE)]
    entries, lane = watched["entry"], watched["lanes"][:, min(chosen, FIELD_LANES + place)]
    if scope == EVERYTHING:
        is_borne_out = _is_borne_out(hypothesis["kept"], entries, lane, beliefs, ensemble)
        if is_borne_out.any():
            entries, lane = entries[is_borne_out], lane[is_borne_out]

    means = ensemble.weights["mean"][entries] + lane["error"]
    widen_priors(beliefs, ensemble, entries[lane["variance"] > 0], (means**2 + lane["variance"])[lane["variance"] > 0])
    variances = own_variances(beliefs, ensemble, entries) + lane["variance"]
    _renew_to(np.minimum(variances, MOST_RENEWED * priors_of(beliefs, entries)), entries, beliefs, ensemble)
    ensemble.weights["mean"][entries] = means
    ensemble.weights["mean"][LEVEL] += hypothesis["level"]
    ensemble.covariances[LEVEL] += hypothesis["level_variance"]
    clear_auditor(beliefs, ensemble)


def restore_expert(memories: bytes, level: float, beliefs: Beliefs, ensemble: Ensemble) -> None:
    """Give the watched weights the means that they had, at about this level."""
    entries = ensemble.watched["entry"]
    records, found = recalled(memories, beliefs.crosses.records["key"][entries])
    ensemble.weights["mean"][entries[found]] = records["mean"][found]
    ensemble.weights["mean"][LEVEL] = level
    ensemble.covariances[LEVEL] += tuning.LEVEL_ON_RETURN * beliefs.totals["link"]["signal"].item()
    clear_auditor(beliefs, ensemble)


def unlearn_since(memories: bytes, beliefs: Beliefs, ensemble: Ensemble) -> None:
    """Make the watched weights no surer than they were. Those that were not watched then start again."""
    entries = ensemble.watched["entry"]
    records, found = recalled(memories, beliefs.crosses.records["key"][entries])
    _renew_to(np.where(found, records["variance"], np.inf), entries, beliefs, ensemble)


def _renew_to(variances: Floats, entries: Records, beliefs: Beliefs, ensemble: Ensemble) -> None:
    """Renew these weights by as much as raises their variances to these."""
    priors, before = priors_of(beliefs, entries), own_variances(beliefs, ensemble, entries)
    kept = np.ones(len(beliefs.crosses.used))
    kept[entries] = np.sqrt(1 - ((variances - before) / np.maximum(priors - before, 1e-30)).clip(0, 1))
    renew(beliefs, ensemble, kept)


def _is_borne_out(
    kept: float, entries: Records, lane: Records, beliefs: Beliefs, ensemble: Ensemble
) -> NDArray[np.bool_]:
    """Whether rewards have made it less likely that each weight's field has no errors: the Savage-Dickey ratio."""
    doubt = own_variances(beliefs, ensemble, entries)
    at_birth = (1 - kept**2) * (priors_of(beliefs, entries) - doubt).clip(0) + doubt
    now = lane["variance"] + doubt
    nats = lane["error"] ** 2 / now - ((kept - 1) * lane["mean_before"]) ** 2 / at_birth + np.log(now / at_birth)
    fields = beliefs.crosses.records["field"][entries]
    return np.asarray(np.bincount(fields, nats)[fields] > 0)
