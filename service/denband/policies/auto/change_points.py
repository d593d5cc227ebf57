"""When to announce a change: the serving expert retires, and a change hypothesis or a retired expert succeeds it."""

from math import log

from denband.compiled import kernel
from denband.policies.auto.hypotheses import NEGLIGIBLE, copy_hypothesis, most_probable, normalise, total_weight
from denband.policies.auto.layout import (
    CHECKPOINT,
    DRIFT_MODELS,
    FIRST_CHANGE,
    FIRST_RETIRED,
    KINDS,
    RECURRENCE,
    SLOTS,
    STEADY,
    Ensemble,
    Record,
)
from denband.policies.auto.scales import missed_hits
from denband.policies.auto.tuning import (
    ACCEPT_SUCCESSOR,
    CONFIRMATION,
    DRIFT_PRIOR,
    DRIFTING_BOOST,
    FAVOURED,
    LONGEST_AUDIT_INTERVAL,
    REJECT_DRIFT_MODEL,
    REJECT_EXPERT,
)

SHORTEST_DELAY = 4
LONGEST_DELAY = 24
# Chance does not explain this many missing hits in a row.
MISSED_TO_RETIRE = 25
# This many are no change of taste, and when hits come back these are the odds that tastes are as they were.
MISSED_IN_OUTAGE = 100
RECURRENCE_ODDS = 100.0


@kernel
def detect_change(ensemble: Ensemble) -> bool:
    """Replace the serving expert if the evidence rejects it. Returns whether it did."""
    totals, hypotheses = ensemble.totals[0], ensemble.hypotheses
    expert_weight = total_weight(ensemble, 0, DRIFT_MODELS)
    if expert_weight > FAVOURED:
        totals.favoured_at = totals.learned
        totals.drift_model = most_probable(ensemble, 0, DRIFT_MODELS)
    silent_since = totals.learned - totals.rewards.run
    if missed_hits(totals) > MISSED_TO_RETIRE and hypotheses[totals.predecessor].retired_at < silent_since:
        # A fast drift can follow the rewards down to nothing, and would lose the expert that is needed afterwards.
        totals.drift_model = STEADY
        promote(ensemble, most_probable(ensemble, 0, CHECKPOINT))
        retire(ensemble, STEADY, silent_since)
        return True
    if expert_weight > REJECT_EXPERT or hypotheses[totals.drift_model].weight > REJECT_DRIFT_MODEL:
        return False
    return confirm_successor(ensemble, expert_weight)


@kernel
def confirm_successor(ensemble: Ensemble, expert_weight: float) -> bool:
    """Replace a rejected expert once one hypothesis stands out and has seen enough rewards. Returns whether it did."""
    totals, hypotheses = ensemble.totals[0], ensemble.hypotheses
    successor = most_probable(ensemble, FIRST_CHANGE, SLOTS)
    reused = successor >= FIRST_RETIRED
    began_at = totals.favoured_at if reused else hypotheses[successor].born_at - 1
    is_too_soon = totals.learned - began_at <= confirmation_delay(totals, expert_weight)
    if is_too_soon or hypotheses[successor].weight < ACCEPT_SUCCESSOR:
        return False
    if reused:
        for kind in range(KINDS):
            hypotheses[successor].change_counts[kind] = hypotheses[CHECKPOINT].change_counts[kind] + (
                kind == RECURRENCE
            )
    promote(ensemble, successor)
    retire(ensemble, successor, began_at)
    return True


@kernel
def confirmation_delay(totals: Record, expert_weight: float) -> float:
    """How many rewards a successor must see, to be told from similar hypotheses and to say what moved.

    The usual signal understates a blatant change, so the delay shortens as evidence mounts against the expert.
    """
    evidence = log(expert_weight) / log(REJECT_EXPERT)
    factor = CONFIRMATION * totals.noise / (totals.effect_variance * totals.active * evidence)
    return float(min(SHORTEST_DELAY + totals.active, LONGEST_DELAY) * min(max(factor, 1.0), LONGEST_AUDIT_INTERVAL))


@kernel
def promote(ensemble: Ensemble, source: int) -> None:
    """Make a hypothesis the serving expert, under every drift model, and empty its auditor."""
    hypotheses, leading = ensemble.hypotheses, ensemble.totals[0].drift_model
    others_weight = DRIFT_PRIOR * (1 if leading == STEADY else DRIFTING_BOOST)
    for h in range(DRIFT_MODELS):
        copy_hypothesis(ensemble, source, h)
        hypotheses[h].drift_model = h
        hypotheses[h].weight = 1.0 if h == leading else others_weight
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


@kernel
def end_outage(ensemble: Ensemble) -> None:
    """A dead feed has come back, which says nothing of tastes: favour the first expert that retired during it."""
    totals, hypotheses = ensemble.totals[0], ensemble.hypotheses
    silent_since = totals.learned - totals.rewards.run - 1
    first, earliest = 0, totals.learned
    for h in range(FIRST_RETIRED, SLOTS):
        if silent_since <= hypotheses[h].retired_at < earliest:
            first, earliest = h, hypotheses[h].retired_at
    if first:
        hypotheses[first].weight += RECURRENCE_ODDS
        normalise(ensemble)
