"""New change hypotheses.

As in Bayesian online change-point detection, each audit proposes that a change has just begun, once for each scope,
with the hazard as its weight.
"""

from math import isnan

import numpy as np

from denband.compiled import inlined, kernel
from denband.models.crosses.factors import CONSTANT, IDENTITY
from denband.models.crosses.table import Record, Records
from denband.models.sparse import tuning
from denband.models.sparse.auditing.auditor import ADMISSIBLE, NEGLIGIBLE, hypothesis_in, level_error, row_of
from denband.models.sparse.layout import (
    AGES,
    CROSSED,
    EVERYTHING,
    EXPERT,
    FIRST_FIELD_SCOPE,
    LANES,
    LEVEL,
    LEVEL_ALONE,
    NONE,
    ONE_ARM,
    RECURRENCE,
    Beliefs,
    Ensemble,
)
from denband.models.sparse.priors import own_variance
from denband.policies.auto.hypotheses import free_slot

# In time.
AUDIT_EVERY = 1.0
DISCARDED = 1e-9
# A recurrence is dated anew until its weight is this many times its hazard.
UNDER_WAY = 30.0
# The share of the way back to a retired expert's weight that is in doubt, as a variance.
RECALL_DOUBT = 0.05
# The hazard that a level which has shifted comes back, and the odds that tastes have changed meanwhile.
REPAIR_HAZARD = 0.01
NEW_ON_REPAIR = 0.01


@kernel
def audit(
    factors: Records, partners: Records, crosses: Records, may_be_repaired: bool, beliefs: Beliefs, ensemble: Ensemble
) -> None:
    """The factors, partners and crosses are those of the reward in hand, which suggests where a change might be."""
    totals, hypotheses = beliefs.totals[0], ensemble.hypotheses
    totals.next_audit = totals.time + AUDIT_EVERY
    totals.audits += 1
    hazard = AUDIT_EVERY * (1 + totals.adopted) / (tuning.FIRST_CALM + totals.time)
    if hypotheses[EXPERT].weight > 1 - ADMISSIBLE:
        _clear_expert(ensemble)
    level = level_error(hypotheses)
    for hypothesis in hypotheses[1:]:
        hypothesis.weight *= (1 - AUDIT_EVERY / tuning.HYPOTHESIS_LIFE) * (hypothesis.weight > DISCARDED)

    for scope in range((len(hypotheses) - 1) // AGES):
        if scope == RECURRENCE:
            _propose_recurrences(hazard, level, beliefs, ensemble)
            continue
        hypothesis = hypotheses[free_slot(hypotheses, 1 + scope * AGES, 1 + (scope + 1) * AGES, totals.learned)]
        _give_birth(hypothesis, level, 0.0, beliefs, ensemble)
        # A field's hypothesis gets its weight below, if the field still has a watched weight.
        hypothesis.weight = hazard * tuning.SCOPE_SHARE if scope < FIRST_FIELD_SCOPE else NEGLIGIBLE
        if scope == LEVEL_ALONE:
            hypothesis.level_variance = tuning.LEVEL_CHANGE * totals.link.signal
        if (
            (may_be_repaired or totals.audits % 2)
            and not isnan(totals.usual_level)
            and scope in (LEVEL_ALONE, EVERYTHING)
        ):
            _propose_repair(hypothesis, scope, totals)
    for watch in ensemble.watched:
        _fill_lanes(watch, hazard, partners, beliefs, ensemble)
    _unsettle_arm(factors, partners, crosses, beliefs, ensemble)


@inlined
def _clear_expert(ensemble: Ensemble) -> None:
    """While it was in doubt, it learned less than it would have. It now takes up its level, and forgoes the rest."""
    level = ensemble.hypotheses[EXPERT].level
    ensemble.weights[LEVEL].mean += level
    for hypothesis in ensemble.hypotheses:
        hypothesis.level -= level
    for watch in ensemble.watched:
        watch.lanes[EXPERT].error = 0.0


@inlined
def _give_birth(hypothesis: Record, level: float, doubt: float, beliefs: Beliefs, ensemble: Ensemble) -> None:
    totals = beliefs.totals[0]
    hypothesis.born_at, hypothesis.born = totals.learned, totals.time
    hypothesis.level, hypothesis.level_variance = level, doubt * totals.link.signal
    hypothesis.level_before = ensemble.weights[LEVEL].mean


@inlined
def _propose_recurrences(hazard: float, level: float, beliefs: Beliefs, ensemble: Ensemble) -> None:
    count = beliefs.totals[0].recallable
    for hypothesis in ensemble.hypotheses[1 + RECURRENCE * AGES :][:count]:
        chance = hazard * tuning.RECURRENCE_SHARE / count
        if hypothesis.weight < UNDER_WAY * chance:
            _give_birth(hypothesis, level, tuning.LEVEL_ON_RETURN, beliefs, ensemble)
        hypothesis.weight += chance


@inlined
def _propose_repair(hypothesis: Record, scope: int, totals: Record) -> None:
    """A level that has shifted comes back, with tastes as they were or, less likely, all new."""
    hypothesis.weight = REPAIR_HAZARD * (1 if scope == LEVEL_ALONE else NEW_ON_REPAIR)
    hypothesis.level = totals.usual_level - hypothesis.level_before
    hypothesis.level_variance = tuning.LEVEL_ON_RETURN * totals.link.signal


@inlined
def _fill_lanes(watch: Record, hazard: float, partners: Records, beliefs: Beliefs, ensemble: Ensemble) -> None:
    """Give each newborn hypothesis its view of a weight. It keeps a share, and draws the rest from the prior."""
    totals, belief = beliefs.totals[0], beliefs.crosses.records[watch.entry]
    field, mean = beliefs.fields.records[belief.field], ensemble.weights[watch.entry].mean
    for place in range(1, LANES):
        h = hypothesis_in(place, field.scope)
        if h == NONE or ensemble.hypotheses[h].born_at != totals.learned:
            continue
        lane, scope, kept, prior = watch.lanes[place], (h - 1) // AGES, 1.0, field.prior
        if scope == EVERYTHING:
            kept = ensemble.hypotheses[h].kept = tuning.KEPT_OF_EVERYTHING[totals.audits % 2]
        elif scope >= FIRST_FIELD_SCOPE:
            is_crossed = field.kind == CROSSED
            ensemble.hypotheses[h].weight = hazard * (tuning.CROSS_SCOPE_SHARE if is_crossed else tuning.SCOPE_SHARE)
            # Every other time, the change is only for people like the present one.
            if not (is_crossed and totals.audits % 2) or _is_among(watch.partner, partners):
                kept = tuning.KEPT_OF_FIELD
                prior = max(prior, min(tuning.FIELD_CHANGE * field.guess, 1.0) * totals.link.signal)
        lane.error = (kept - 1) * mean
        lane.variance = (1 - kept**2) * max(prior - own_variance(beliefs, ensemble, watch.entry), 0.0)
        lane.mean_before, lane.heat_before = mean, belief.heat
        if scope == RECURRENCE and not isnan(watch.recalled[(h - 1) % AGES]):
            lane.error = watch.recalled[(h - 1) % AGES] - mean
            lane.variance = RECALL_DOUBT * lane.error**2


@inlined
def _is_among(key: int, partners: Records) -> bool:
    for partner in partners:  # noqa: SIM110 (numba has no generators)
        if np.uint32(partner.key) == key:
            return True
    return False


@inlined
def _unsettle_arm(factors: Records, partners: Records, crosses: Records, beliefs: Beliefs, ensemble: Ensemble) -> None:
    """The newborn hypothesis about one arm doubts all the crosses of the present one."""
    totals = beliefs.totals[0]
    for h in range(1 + ONE_ARM * AGES, 1 + (ONE_ARM + 1) * AGES):
        for cross in crosses:
            row = row_of(cross, ensemble)
            if row != NONE and ensemble.hypotheses[h].born_at == totals.learned:
                is_own_effect = factors[cross.factor].role == IDENTITY and partners[cross.partner].role == CONSTANT
                least = tuning.ARM_CHANGE * totals.link.signal * is_own_effect
                ensemble.watched[row].lanes[h].variance = max(beliefs.fields.records[cross.field].prior, least)
