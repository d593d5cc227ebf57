"""The ways in which the expert lets go of what it knows: by drift, by a change of units, and for want of room."""

from math import log

import numpy as np
from numpy.typing import NDArray

from denband.compiled import entry
from denband.models.crosses.table import Record, Table, padded, table_of
from denband.models.sparse import tuning
from denband.models.sparse.layout import CROSSED, EXPERT, LEVEL, MOST_FIELDS, MOST_WEIGHTS, NONE, Beliefs, Ensemble
from denband.models.sparse.priors import cells_of, places_of, priors_of, usefulness
from denband.policies.policy import Floats

# When the range must widen, it widens by this share more than it need, so that it seldom has to.
MARGIN = 0.25
# The share of a full table that is kept.
KEPT_WHEN_FULL = 0.75
# A cross has gone when it has stayed away for this many rewards, and this many times as long as any of its field that
# came back. It is kept all the same if it is this useful, since an item may return with its season.
LONG_ABSENCE = 2_048
GAPS_WAITED = 4
LEAST_RETURNERS = 64
WORTH_KEEPING = 1.0
# A number that came within this many rewards keeps its scale, on which its weights depend.
STILL_IN_USE = 256


def renew(beliefs: Beliefs, ensemble: Ensemble, kept: Floats) -> None:
    """Keep a share ρ of each weight, by entry, and draw the rest from its prior Λ.

    mᵢ ← ρᵢmᵢ,    Pᵢⱼ ← ρᵢρⱼPᵢⱼ + δᵢⱼ(1 − ρᵢ²)Λᵢ
    """
    weights, priors = ensemble.weights[: len(kept)], priors_of(beliefs)
    weights["mean"] *= kept
    lasting = kept**2 / (1 + (1 - kept**2) * priors * weights["precision"])
    weights["precision"] *= lasting
    weights["surplus"] *= lasting
    _renew_blocks(ensemble, kept[ensemble.members["entry"]])


@entry
def _renew_blocks(ensemble: Ensemble, kept_by_member: Floats) -> None:
    for block in range(len(ensemble.blocks)):
        members, kept = ensemble.members[places_of(ensemble, block)], kept_by_member[places_of(ensemble, block)]
        for place in range(len(members)):
            covariances, own = ensemble.covariances[cells_of(ensemble, block, place)], kept[place]
            for other in range(len(members)):
                covariances[other] *= own * kept[other]
            covariances[place] += (1 - own**2) * members[place].prior


def renew_tastes(beliefs: Beliefs, ensemble: Ensemble, kept: float) -> None:
    """Renew all weights but the level alike."""
    shares = np.full(len(beliefs.crosses.used), kept)
    shares[LEVEL] = 1
    renew(beliefs, ensemble, shares)


def clear_auditor(beliefs: Beliefs, ensemble: Ensemble) -> None:
    """The expert is right, until the next reward's audit says otherwise."""
    ensemble.hypotheses.fill(0)
    ensemble.hypotheses["weight"][EXPERT] = 1
    ensemble.watched["lanes"].fill(0)
    beliefs.totals["next_audit"] = beliefs.totals["mixing"] = 0


def widen_range(beliefs: Beliefs, ensemble: Ensemble, reward: float) -> float:
    """Make room for a reward. Returns the factor by which all weights have been multiplied."""
    link = beliefs.totals["link"][0]
    floor, ceiling = float(link["floor"]), float(link["floor"] + link["span"])
    if not link["span"]:
        # All rewards so far were learned as misses. If this one is lower, they were hits.
        link["floor"], link["span"] = min(floor, reward), abs(reward - floor)
        link["click_variance"] = link["squared_error"] = link["span"] ** 2 / (link["count"] + 1)
        if reward < floor:
            ensemble.weights["mean"] *= -1
            clear_auditor(beliefs, ensemble)
        return 1.0

    margin = MARGIN * (max(ceiling, reward) - min(floor, reward))
    # Two values were taken for the ends, but a mean can only near an end. Zero is where rewards most often do end.
    if reward < floor or link["two_valued"]:
        lowest = min(reward, floor)
        floor = max(lowest - margin, 0.0) if lowest >= 0 else lowest - margin
    if reward > ceiling or link["two_valued"]:
        highest = max(reward, ceiling)
        ceiling = min(highest + margin, 0.0) if highest <= 0 else highest + margin
    # If one reward outweighs all before it, they were a poor guide to what matters.
    kept = link["variance"] / (link["variance"] + (reward - link["mean"]) ** 2 / (link["count"] + 1))
    if kept < 0.5:
        renew_tastes(beliefs, ensemble, kept**0.5)
    link["two_valued"] = False
    return move_range(beliefs, ensemble, floor, ceiling)


def move_range(beliefs: Beliefs, ensemble: Ensemble, floor: float, ceiling: float) -> float:
    """Near the mean reward, expected rewards and their doubts stay as they were. Returns the weights' factor."""
    link = beliefs.totals["link"][0]
    usual_before, slope_before = _tangent(link)
    span_before, link["floor"], link["span"] = float(link["span"]), floor, ceiling - floor
    usual, slope = _tangent(link)
    factor = slope_before / slope
    link["click_variance"] *= link["span"] * slope / (span_before * slope_before)

    weights, crosses = ensemble.weights, beliefs.crosses.records
    weights["mean"] *= factor
    weights["mean"][LEVEL] += usual - factor * usual_before
    weights["precision"] /= factor**2
    weights["surplus"] /= factor**2
    crosses["mean"] = weights["mean"]
    beliefs.totals["usual_level"] = usual + factor * (beliefs.totals["usual_level"] - usual_before)
    for variances in (ensemble.covariances, ensemble.members["prior"], beliefs.fields.records["prior"]):
        variances *= factor**2
    clear_auditor(beliefs, ensemble)
    return factor


def _tangent(link: Record) -> tuple[float, float]:
    """The log odds of the mean reward, and the reward that a unit of log odds is worth there."""
    share = float((link["mean"] - link["floor"]) / link["span"])
    share = min(max(share, 1e-9), 1 - 1e-9)
    return log(share / (1 - share)), float(link["span"]) * share * (1 - share)


def evict(beliefs: Beliefs, ensemble: Ensemble) -> tuple[Beliefs, Ensemble]:
    """Drop the crosses that are of next to no use, those that have gone, and if a table is full the least useful."""
    crosses, fields = beliefs.crosses.used, beliefs.fields.used
    weights = ensemble.weights[: len(crosses)]
    useful = usefulness(beliefs)
    least = tuning.EVICTED * max(tuning.EVICTED_FOR_A_FACTOR * beliefs.totals["breadth"].item(), 1)
    kept = useful > np.where(fields["kind"] == CROSSED, least, 0)[crosses["field"]]
    idle = beliefs.totals["learned"] - fields["seen_at"] > LONG_ABSENCE
    # Of a field whose crosses seldom return, it is unknown how long they may take.
    usual_absence = np.where(fields["returners"] >= LEAST_RETURNERS, GAPS_WAITED * fields["longest_gap"], np.inf)
    patience = np.maximum(np.where(idle, 0, usual_absence), LONG_ABSENCE)
    kept &= (useful > WORTH_KEEPING) | (beliefs.totals["learned"] - weights["seen_at"] < patience[crosses["field"]])
    is_full = len(crosses) == MOST_WEIGHTS or len(fields) == MOST_FIELDS
    if is_full:
        kept &= _most(useful)
    kept |= (weights["block"] != NONE) | (weights["watch"] != NONE) | (crosses["column"] != NONE)
    entry_after = np.append(np.where(kept, np.cumsum(kept) - 1, NONE), NONE)
    for entries in (weights["owner"], ensemble.members["entry"], ensemble.watched["entry"]):
        entries[...] = entry_after[entries]
    kept_fields = np.bincount(crosses["field"][kept], minlength=len(fields)) > 0
    kept_fields |= (fields["newcomers"] > 0) & ~idle & (not is_full)
    crosses["field"] = (np.cumsum(kept_fields) - 1)[crosses["field"]]
    # It will grow as large again before the next eviction.
    crosses_kept = table_of(crosses.compress(kept), len(crosses))
    beliefs = beliefs._replace(crosses=crosses_kept, fields=_only(beliefs.fields, kept_fields))
    return beliefs, ensemble._replace(weights=padded(weights.compress(kept), len(crosses)))


def forget_partners(beliefs: Beliefs, partners: list[int]) -> None:
    """These fields of the context will not come again, so the next eviction is to take their crosses."""
    crosses, fields = beliefs.crosses.used, beliefs.fields.used
    gone = np.isin(fields["partner"], partners)
    fields["newcomers"][gone] = fields["returners"][gone] = 0
    crosses["heat"][gone[crosses["field"]]] = 0


def evict_numbers(beliefs: Beliefs) -> Beliefs:
    """Drop the scales of the numbers that were seen longest ago, with their samples."""
    scales, samples, _ = vocabulary = beliefs.vocabulary
    seen_at = scales.used["seen_at"]
    scales = _only(scales, _most(seen_at) | (seen_at > beliefs.totals["learned"] - STILL_IN_USE))
    samples = _only(samples, np.isin(samples.used["key"], scales.used["key"]))
    return beliefs._replace(vocabulary=vocabulary._replace(scales=scales, samples=samples))


def _most(worth: NDArray[np.number]) -> NDArray[np.bool_]:
    kept = np.ones(len(worth), bool)
    kept[np.argsort(worth, kind="stable")[: int((1 - KEPT_WHEN_FULL) * len(worth))]] = False
    return kept


def _only(table: Table, kept: NDArray[np.bool_]) -> Table:
    return table_of(table.used.compress(kept))
