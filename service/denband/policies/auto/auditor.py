"""The serving expert's auditor: a posterior over change points, kept to a fixed number of hypotheses.

As in Bayesian online change-point detection, each audit adds the hypothesis that a change has just begun, with the
hazard as its weight. From then on, its weight over the expert's grows by their Bayes factor, and its mean minus the
expert's estimates the expert's error for any arm.
"""

from denband.compiled import inlined, kernel
from denband.policies.auto.hypotheses import (
    copy_hypothesis,
    copy_level,
    free_slot,
    most_probable,
    normalise,
    take_checkpoint,
    total_weight,
)
from denband.policies.auto.kalman import may_drift_to_reversal, tastes_drift
from denband.policies.auto.layout import (
    ADDEND,
    CHANGE_SLOTS,
    CHECKPOINT,
    DRIFT_MODELS,
    FIRST_RETIRED,
    FIRST_REVERSAL,
    FIRST_SWING,
    KINDS,
    LEVEL,
    LOCAL,
    MULTIPLIER,
    RECURRENCE,
    REDRAW,
    REDRAW_ALL,
    REVERSAL,
    SHIFT,
    SLOTS,
    WITH_COLUMN,
    Ensemble,
    Record,
    Scratch,
    cell,
)
from denband.policies.auto.scales import audit_interval, is_stuck, missed_hits
from denband.policies.auto.tuning import (
    DRIFT_RESTART,
    DRIFTING_BOOST,
    FAVOURED,
    HAZARD,
    HAZARD_PSEUDOCOUNT,
    REVERSAL_KEPT,
    SHIFT_KEPT,
    SWING_RESTART,
)
from denband.policies.policy import Floats

# No checkpoint is taken while this many hits are missing, since the expert may be learning a dead feed.
MISSED_TO_HOLD_CHECKPOINT = 2


@kernel
def audit(ensemble: Ensemble, scratch: Scratch, error: float) -> None:
    """Propose a change of each kind, with the chance that one began since the last audit."""
    totals = ensemble.totals[0]
    interval = audit_interval(totals)
    elapsed = totals.learned - totals.last_audit
    totals.last_audit = totals.learned
    totals.next_audit = totals.learned + int(interval)
    totals.exposure += elapsed

    leader = most_probable(ensemble, 0, CHECKPOINT)
    if not is_stuck(totals.rewards):
        totals.usual_level += (ensemble.means[LEVEL, leader] - totals.usual_level) * elapsed / totals.exposure
    maintain_expert(ensemble)
    for kind in range(KINDS):
        chance = chance_of_change(ensemble, kind, elapsed, interval)
        if kind == RECURRENCE:
            propose_recurrence(ensemble, leader, chance)
        elif kind != REVERSAL or seeks_reversals(totals):
            propose_change(ensemble, scratch, leader, kind, chance, error)
    normalise(ensemble)


@kernel
def maintain_expert(ensemble: Ensemble) -> None:
    """Take a checkpoint while the posterior favours the expert, and restart rejected drift models from the best."""
    best = most_probable(ensemble, 0, DRIFT_MODELS)
    expert_weight = total_weight(ensemble, 0, DRIFT_MODELS)
    totals = ensemble.totals[0]
    is_held = missed_hits(totals) >= MISSED_TO_HOLD_CHECKPOINT or may_drift_to_reversal(totals, best)
    if expert_weight > FAVOURED and not is_held:
        take_checkpoint(ensemble, best)
    drift_restart = DRIFT_RESTART * (DRIFTING_BOOST if tastes_drift(best) else 1)
    for h in range(DRIFT_MODELS):
        restart_weight = expert_weight * (drift_restart if h < FIRST_SWING else SWING_RESTART)
        if ensemble.hypotheses[h].weight < restart_weight / 100:
            copy_hypothesis(ensemble, best, h)
            ensemble.hypotheses[h].weight = restart_weight


@inlined
def chance_of_change(ensemble: Ensemble, kind: int, elapsed: int, interval: float) -> float:
    """The hazard of this kind of change over `elapsed` rounds: the posterior mean of a Poisson rate."""
    hypotheses = ensemble.hypotheses
    changes = HAZARD_PSEUDOCOUNT
    for h in range(CHECKPOINT):
        changes += hypotheses[h].weight * hypotheses[h].change_counts[kind]
    rounds: float = HAZARD_PSEUDOCOUNT * interval / HAZARD + ensemble.totals[0].exposure
    return elapsed * changes / rounds


@inlined
def propose_recurrence(ensemble: Ensemble, leader: int, chance: float) -> None:
    """Share the chance among the retired experts. One that had less weight returns at the leader's level."""
    retired_count = min(ensemble.totals[0].changes, SLOTS - FIRST_RETIRED)
    for h in range(FIRST_RETIRED, SLOTS):
        if ensemble.hypotheses[h].retired_at:
            if ensemble.hypotheses[h].weight < chance / retired_count:
                copy_level(ensemble, leader, h)
                for i in range(len(ensemble.means)):
                    keep_covariance_with_level(ensemble, i, h, 0.0)
            ensemble.hypotheses[h].weight += chance / retired_count


@inlined
def keep_covariance_with_level(ensemble: Ensemble, column: int, slot: int, share: float) -> None:
    for term in (MULTIPLIER, ADDEND):
        ensemble.level_terms[term, WITH_COLUMN + column, slot] *= share


@kernel
def propose_change(ensemble: Ensemble, scratch: Scratch, parent: int, kind: int, chance: float, error: float) -> None:
    """Add the hypothesis that this kind of change has just happened to the parent."""
    totals = ensemble.totals[0]
    # Sizes of change are heavy-tailed: a huge error suggests a wider change, at a lower prior chance.
    widening = 1.0
    if not totals.counted and kind in (LOCAL, REDRAW_ALL):
        widening = max(1.0, error**2 / (4 * (totals.effect_variance * totals.active + totals.noise)))
    for i in range(len(scratch.kept)):
        scratch.kept[i] = share_kept(kind, i, scratch.row[i])

    start, stop = slots_of(totals, kind)
    slot = free_slot(ensemble.hypotheses, start, stop, totals.learned)
    mix_with_prior(ensemble, scratch.kept, widening, parent, slot)
    before, after = ensemble.hypotheses[parent], ensemble.hypotheses[slot]
    after.weight = chance / widening
    after.born_at = totals.learned
    after.drift_model = before.drift_model
    for each in range(KINDS):
        after.change_counts[each] = before.change_counts[each] + (each == kind)


@kernel
def seeks_reversals(totals: Record) -> bool:
    """A hit says too little to tell a reversal from a redraw, and seeking both only adds false alarms."""
    return not totals.counted


@kernel
def slots_of(totals: Record, kind: int) -> tuple[int, int]:
    if kind == REVERSAL:
        return FIRST_REVERSAL, CHANGE_SLOTS[REDRAW + 1]
    if kind == REDRAW and seeks_reversals(totals):
        return CHANGE_SLOTS[REDRAW], FIRST_REVERSAL
    return CHANGE_SLOTS[kind], CHANGE_SLOTS[kind + 1]


@kernel
def share_kept(kind: int, column: int, value: float) -> float:
    """How much of a column's coefficient outlasts this kind of change. `value` is the column's in the latest row."""
    if kind == SHIFT:
        return SHIFT_KEPT
    if column == LEVEL:
        return 0.0 if kind == REDRAW_ALL else 1.0
    if kind == REVERSAL:
        return REVERSAL_KEPT
    return 1.0 if kind == LOCAL and not value else 0.0


@inlined
def mix_with_prior(ensemble: Ensemble, kept: Floats, widening: float, parent: int, slot: int) -> None:
    """Fill a slot with a belief that keeps a share ρ of each of the parent's coefficients, and redraws the rest.

    mᵢ ← ρᵢmᵢ,    Pᵢⱼ ← ρᵢρⱼPᵢⱼ + δᵢⱼ(1 − ρᵢ²)·widening·Λᵢ
    """
    totals, means, covariances = ensemble.totals[0], ensemble.means, ensemble.covariances
    copy_level(ensemble, parent, slot)
    for i in range(len(kept)):
        keep_covariance_with_level(ensemble, i, slot, kept[i])
        means[i, slot] = kept[i] * means[i, parent]
        ensemble.velocities[i, slot] = 0.0
        for j in range(i + 1):
            covariances[cell(i, j), slot] = kept[i] * kept[j] * covariances[cell(i, j), parent]
        prior = 2 * totals.signal if i == LEVEL else ensemble.columns[i].prior
        covariances[cell(i, i), slot] += (1 - kept[i] ** 2) * widening * prior
    means[LEVEL, slot] += (1 - kept[LEVEL]) * totals.usual_level
