"""The posterior over hypotheses: its weights, and copies from one slot to another."""

from denband.compiled import kernel
from denband.policies.auto.layout import ADDEND, CHECKPOINT, KINDS, MEAN, MULTIPLIER, Ensemble, Record

# Weights stop here, since 0 marks an empty slot.
NEGLIGIBLE = 1e-100


@kernel
def copy_hypothesis(ensemble: Ensemble, source: int, target: int) -> None:
    for kind in range(KINDS):
        ensemble.hypotheses[target].change_counts[kind] = ensemble.hypotheses[source].change_counts[kind]
    for i in range(len(ensemble.means)):
        ensemble.means[i, target] = ensemble.means[i, source]
        ensemble.velocities[i, target] = 0.0
    for i in range(len(ensemble.covariances)):
        ensemble.covariances[i, target] = ensemble.covariances[i, source]
    copy_level(ensemble, source, target)


@kernel
def take_checkpoint(ensemble: Ensemble, source: int) -> None:
    copy_hypothesis(ensemble, source, CHECKPOINT)
    ensemble.hypotheses[CHECKPOINT].born_at = ensemble.totals[0].learned


@kernel
def copy_level(ensemble: Ensemble, source: int, target: int) -> None:
    terms = ensemble.level_terms
    for term in (MULTIPLIER, ADDEND):
        for i in range(terms.shape[1]):
            terms[term, i, target] = terms[term, i, source]


@kernel
def set_level(ensemble: Ensemble, slot: int, multiplier: float, addend: float) -> None:
    """With no doubt."""
    terms = ensemble.level_terms
    for i in range(terms.shape[1]):
        terms[MULTIPLIER, i, slot] = terms[ADDEND, i, slot] = 0.0
    terms[MULTIPLIER, MEAN, slot], terms[ADDEND, MEAN, slot] = multiplier, addend


@kernel
def total_weight(ensemble: Ensemble, start: int, stop: int) -> float:
    total = 0.0
    for h in range(start, stop):
        total += ensemble.hypotheses[h].weight
    return total


@kernel
def normalise(ensemble: Ensemble) -> None:
    hypotheses = ensemble.hypotheses
    scale = 1 / total_weight(ensemble, 0, len(hypotheses))
    for h in range(len(hypotheses)):
        if hypotheses[h].weight:
            hypotheses[h].weight = max(hypotheses[h].weight * scale, NEGLIGIBLE)


@kernel
def most_probable(ensemble: Ensemble, start: int, stop: int) -> int:
    best = start
    for h in range(start + 1, stop):
        if ensemble.hypotheses[h].weight > ensemble.hypotheses[best].weight:
            best = h
    return best


@kernel
def free_slot(hypotheses: Record, start: int, stop: int, now: int) -> int:
    """Free one of these slots by merging two hypotheses that are improbable and alike in age. The likelier one stays.

    Dropping the least probable would always drop the youngest, before any evidence for it could come.
    """
    least_loss = 1e300
    stays = leaves = start
    for h in range(start, stop):
        if not hypotheses[h].weight:
            return h
        for other in range(start, h):
            first, second = hypotheses[h], hypotheses[other]
            age_gap = (first.born_at - second.born_at) / (2 * now - first.born_at - second.born_at)
            loss = age_gap**4 * min(first.weight, second.weight)
            if loss < least_loss:
                least_loss = loss
                stays, leaves = h, other
    if hypotheses[stays].weight < hypotheses[leaves].weight:
        stays, leaves = leaves, stays
    hypotheses[stays].weight += hypotheses[leaves].weight
    return leaves
