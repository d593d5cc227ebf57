"""When the serving expert is rejected, and how another then succeeds it."""

from math import log

from denband.compiled import entry, kernel
from denband.policies.auto.hypotheses import (
    NEGLIGIBLE,
    copy_hypothesis,
    most_probable,
    normalise,
    take_checkpoint,
    total_weight,
)
from denband.policies.auto.kalman import may_drift_to_reversal, tastes_drift
from denband.policies.auto.layout import (
    CHECKPOINT,
    DRIFT_MODELS,
    FIRST_CHANGE,
    FIRST_RETIRED,
    FIRST_SWING,
    KINDS,
    OFF,
    RECURRENCE,
    SLOTS,
    STEADY,
    Ensemble,
    Record,
)
from denband.policies.auto.level_shifts import has_crept_back, is_shift_suspected
from denband.policies.auto.tuning import (
    ACCEPT_SUCCESSOR,
    CONFIRMATION,
    DOUBT_EXPERT,
    DRIFT_PRIOR,
    DRIFTING_BOOST,
    FAVOURED,
    LONGEST_AUDIT_INTERVAL,
    LONGEST_TIME_OFF,
    REJECT_DRIFT_MODEL,
    REJECT_EXPERT,
    SWING_RESTART,
)

SHORTEST_DELAY = 4
LONGEST_DELAY = 24
# Rewards between reviews of a drifting expert.
DRIFT_REVIEW_GAP = 64


@kernel
def needs_review(ensemble: Ensemble) -> bool:
    """Whether a level shift or a successor stands out, or the level has been off for long. `review` decides."""
    totals = ensemble.totals[0]
    expert_weight = total_weight(ensemble, 0, DRIFT_MODELS)
    if expert_weight > FAVOURED:
        totals.favoured_at, totals.rejected_at = totals.learned, 0
        totals.drift_model = most_probable(ensemble, 0, DRIFT_MODELS)
    if totals.learned < totals.next_review:
        return False
    totals.successor = 0
    has_successor = expert_weight < DOUBT_EXPERT and confirm_successor(ensemble, expert_weight)
    is_drifting = expert_weight > FAVOURED and may_drift_to_reversal(totals, totals.drift_model)
    if is_drifting and totals.learned % DRIFT_REVIEW_GAP == 0:
        has_successor = True
        totals.successor, totals.suspected_at = totals.drift_model, ensemble.hypotheses[CHECKPOINT].born_at
    has_stood = totals.level_state == OFF and totals.time_off > LONGEST_TIME_OFF
    totals.is_back = has_crept_back(totals)
    return bool(has_successor or has_stood or totals.is_back or is_shift_suspected(ensemble))


@kernel
def confirm_successor(ensemble: Ensemble, expert_weight: float) -> bool:
    """Note the hypothesis that stands out and has seen enough rewards. Returns whether there is one."""
    totals, hypotheses = ensemble.totals[0], ensemble.hypotheses
    successor = most_probable(ensemble, FIRST_CHANGE, SLOTS)
    began_at = totals.favoured_at if successor >= FIRST_RETIRED else hypotheses[successor].born_at - 1
    is_too_soon = totals.learned - began_at <= confirmation_delay(totals, expert_weight)
    if is_too_soon or hypotheses[successor].weight < ACCEPT_SUCCESSOR:
        return False
    totals.successor, totals.suspected_at = successor, began_at
    if expert_weight > REJECT_EXPERT or hypotheses[totals.drift_model].weight > REJECT_DRIFT_MODEL:
        totals.rejected_at = 0
    elif not totals.rejected_at:
        totals.rejected_at = totals.learned
    return True


@entry
def adopt(ensemble: Ensemble, source: int, swing_weight: float) -> None:
    """Correct the serving expert, which stays the same expert."""
    ensemble.totals[0].drift_model = ensemble.hypotheses[source].drift_model
    promote(ensemble, source, swing_weight)
    take_checkpoint(ensemble, STEADY)


@entry
def succeed(ensemble: Ensemble, successor: int, began_at: int) -> None:
    """Retire the serving expert in favour of this hypothesis."""
    hypotheses = ensemble.hypotheses
    if successor >= FIRST_RETIRED:
        for kind in range(KINDS):
            hypotheses[successor].change_counts[kind] = hypotheses[CHECKPOINT].change_counts[kind] + (
                kind == RECURRENCE
            )
    promote(ensemble, successor, SWING_RESTART)
    retire(ensemble, successor, began_at)
    take_checkpoint(ensemble, STEADY)


@kernel
def confirmation_delay(totals: Record, expert_weight: float) -> float:
    """How many rewards a successor must see, to be told from similar hypotheses and to say what moved.

    The usual signal understates a blatant change, so the delay shortens as evidence mounts against the expert.
    """
    evidence = log(expert_weight) / log(REJECT_EXPERT)
    factor = CONFIRMATION * totals.noise / (totals.effect_variance * totals.active * evidence)
    return float(min(SHORTEST_DELAY + totals.active, LONGEST_DELAY) * min(max(factor, 1.0), LONGEST_AUDIT_INTERVAL))


@kernel
def promote(ensemble: Ensemble, source: int, swing_weight: float) -> None:
    """Make a hypothesis the serving expert, under every drift model, and empty its auditor."""
    hypotheses, leading = ensemble.hypotheses, ensemble.totals[0].drift_model
    drift_weight = DRIFT_PRIOR * (DRIFTING_BOOST if tastes_drift(leading) else 1)
    ensemble.totals[0].rejected_at = ensemble.totals[0].next_review = 0
    for h in range(DRIFT_MODELS):
        copy_hypothesis(ensemble, source, h)
        hypotheses[h].drift_model = h
        hypotheses[h].weight = 1.0 if h == leading else drift_weight if h < FIRST_SWING else swing_weight
    for h in range(DRIFT_MODELS, SLOTS):
        hypotheses[h].weight = NEGLIGIBLE if hypotheses[h].retired_at else 0.0
    normalise(ensemble)


@kernel
def retire(ensemble: Ensemble, successor: int, began_at: int) -> None:
    """Keep the old expert's checkpoint, in the successor's slot if that was retired, or else in the oldest."""
    totals = ensemble.totals[0]
    totals.changes += 1
    totals.reused = successor >= FIRST_RETIRED
    slot = successor if totals.reused else longest_retired(ensemble)
    retired = ensemble.hypotheses[slot]
    if totals.reused:
        expert, born_at, served = retired.expert, retired.born_at, retired.served
    else:
        expert, born_at, served = totals.changes, began_at, 0
    since_change = totals.learned - began_at

    copy_hypothesis(ensemble, CHECKPOINT, slot)
    retired.expert = totals.expert
    retired.born_at = totals.born_at
    retired.served = max(totals.served - since_change, 0)
    retired.retired_at = totals.learned
    retired.weight = NEGLIGIBLE

    totals.expert = expert
    totals.born_at = born_at
    totals.served = served + since_change
    totals.predecessor = slot
    totals.began_at = began_at


@kernel
def longest_retired(ensemble: Ensemble) -> int:
    """An empty slot comes first, since its `retired_at` is 0."""
    oldest = FIRST_RETIRED
    for h in range(FIRST_RETIRED, SLOTS):
        if ensemble.hypotheses[h].retired_at < ensemble.hypotheses[oldest].retired_at:
            oldest = h
    return oldest
