"""An arm's factors times the context's. Each product, a cross, has a weight in the policy or in the table."""

import numpy as np

from denband.compiled import compiled
from denband.features.keys import Keys, mix
from denband.features.terms import Numbers, Terms
from denband.limits import ALWAYS_CROSSED, CROSSES
from denband.models.hybrid.factors import (
    CONSTANT,
    CONSTANT_KEY,
    FACTOR,
    IDENTITY,
    LABEL,
    LISTED,
    SCALED,
    Factors,
    arm_factors,
    context_factors,
    room_for_factors,
)
from denband.models.hybrid.scales import standardise
from denband.models.hybrid.table import Index, Records, find
from denband.policies.policy import Floats

# `origin` is the term and part of the arm's factor, and then of the context's.
CROSS = np.dtype(
    [("key", "u8"), ("field", "u8"), ("value", "f8"), ("share", "f8"), ("entry", "i8"), ("origin", "i4", (4,))],
    align=True,
)
# One arm factor's crosses, summed over the context.
_SUMMARY = np.dtype(
    [("key", "u8"), ("mean", "f8"), ("variance", "f8"), ("centre", "f8"), ("spread", "f8"), ("held", "i8")], align=True
)
_REMEMBERED_LABELS = 256
# Crosses expected to explain less are left out; a long list then meets a list in the context through its sketch alone.
LEAST_SHARE = 1e-4


@compiled(nogil=True)
def score_arms(
    terms: Terms, numbers: Numbers, ids: Keys, beliefs: Records, index: Index, prior: float, listed: bool, rows: Floats
) -> Floats:
    """Add each arm's crosses to its row if the policy holds them. Return the others' mean and variance, by arm.

    `prior` is the variance of a cross with a share of 1; `listed` says that plain lists are in the rows already.
    """
    room, context_terms, taken = room_for_factors(terms)
    factors, partners = np.empty(room, FACTOR), np.empty(room, FACTOR)
    partners = partners[: context_factors(terms, numbers, context_terms, partners)]
    standardise_partners(partners, beliefs, index)
    # Arms have most factors in common, so summaries are kept: of numbers by place, and of labels by key.
    summaries = np.zeros(room + _REMEMBERED_LABELS, _SUMMARY)
    held = np.empty((len(summaries), min(len(partners), rows.shape[1]), 2))
    moments = np.zeros((2, len(rows)))
    at = context_terms
    for arm in range(len(rows)):
        count, at, taken = arm_factors(terms, at, numbers, taken, ids[arm], context_terms, factors)
        mean = variance = 0.0
        arm_stride = _stride(count, len(partners))
        for place in range(count):
            factor = factors[place]
            first, stride = _turn(factor, place, arm_stride)
            key = factor["key"] if stride == 1 else mix(mix(factor["key"], first), stride)
            slot = room + np.int64(factor["key"] % np.uint64(_REMEMBERED_LABELS)) if factor["role"] == LABEL else place
            summary = summaries[slot]
            if summary["key"] != key:
                summary["key"] = key
                _summarise(factor, partners, first, stride, beliefs, index, prior, listed, summary, held, slot)
            value = float(factor["value"])
            if factor["role"] >= SCALED:
                value = standardise(value, summary["centre"], summary["spread"])
            mean += value * summary["mean"]
            variance += value * value * summary["variance"]
            for cross in range(summary["held"]):
                rows[arm, int(held[slot, cross, 0])] += value * held[slot, cross, 1]
        moments[0, arm], moments[1, arm] = mean, variance
    return moments


@compiled(nogil=True)
def factors_of(terms: Terms, numbers: Numbers, ids: Keys) -> tuple[Factors, Factors]:
    """The factors of a single arm, and of its context."""
    room, context_terms, taken = room_for_factors(terms)
    factors, partners = np.empty(room, FACTOR), np.empty(room, FACTOR)
    count = arm_factors(terms, context_terms, numbers, taken, ids[0], context_terms, factors)[0]
    return factors[:count], partners[: context_factors(terms, numbers, context_terms, partners)]


@compiled(nogil=True)
def crosses_of(factors: Factors, partners: Factors, beliefs: Records, index: Index, listed: bool) -> Records:
    """One arm's crosses, one by one. The partners are standardised in place."""
    standardise_partners(partners, beliefs, index)
    arm_stride = _stride(len(factors), len(partners))
    room = len(factors) * (len(partners) // arm_stride + 2) + 2 * len(partners)
    crosses, count = np.empty(room, CROSS), 0
    for place in range(len(factors)):
        factor = factors[place]
        value = _standard_value(factor, beliefs, index)
        first, stride = _turn(factor, place, arm_stride)
        for other in range(first, len(partners), stride):
            partner = partners[max(other, 0)]
            if value and _crossed(factor, partner, listed):
                cross, count = crosses[count], count + 1
                cross["key"], cross["field"] = mix(factor["key"], partner["key"]), field_key(factor, partner)
                cross["value"], cross["share"] = value * partner["value"], factor["share"] * partner["share"]
                cross["entry"], origin = find(beliefs, index, cross["key"]), cross["origin"]
                origin[0], origin[1] = factor["term"], factor["part"]
                origin[2], origin[3] = partner["term"], partner["part"]
    return crosses[:count]


@compiled()
def standardise_partners(partners: Factors, beliefs: Records, index: Index) -> None:
    """A label that has not been admitted, such as a visit id, gets 0."""
    for place in range(len(partners)):
        partner = partners[place]
        known = partner["role"] != LABEL or find(beliefs, index, mix(CONSTANT_KEY, partner["key"])) >= 0
        partner["value"] = _standard_value(partner, beliefs, index) if known else 0.0


@compiled(forceinline=True)
def field_key(factor: np.void, partner: np.void) -> np.uint64:
    return mix(~np.uint64(factor["field"]), np.uint64(partner["field"]))


@compiled(forceinline=True)
def _stride(factors: int, partners: int) -> int:
    """1, unless arm and context are both so wide that the arm's factors must share the context out among them."""
    met = max(ALWAYS_CROSSED, CROSSES // max(factors, 1))
    return (partners + met - 1) // met


@compiled(forceinline=True)
def _turn(factor: np.void, place: int, stride: int) -> tuple[int, int]:
    """The start and step of the partners that a factor meets. The start, 0 or less, stands for the constant.

    The arm's constant and id meet them all. Its other factors take turns, so that no partner is left out.
    """
    return (0, 1) if factor["role"] <= IDENTITY else (-(place % stride), stride)


@compiled(forceinline=True)
def _scale(factor: np.void, beliefs: Records, index: Index) -> tuple[float, float]:
    """A number's centre and spread. With no spread, all that counts is whether it is there."""
    entry = find(beliefs, index, factor["key"]) if factor["role"] >= SCALED else -1
    return (0.0, 0.0) if entry < 0 else (np.float64(beliefs[entry]["mean"]), np.float64(beliefs[entry]["spread"]))


@compiled(forceinline=True)
def _standard_value(factor: np.void, beliefs: Records, index: Index) -> float:
    centre, spread = _scale(factor, beliefs, index)
    return standardise(np.float64(factor["value"]), centre, spread)


@compiled(forceinline=True)
def _crossed(factor: np.void, partner: np.void, listed: bool) -> bool:
    if partner["role"] == CONSTANT:
        return not (listed and factor["role"] == LISTED)
    return bool(partner["value"] != 0 and factor["share"] * partner["share"] >= LEAST_SHARE)


@compiled()
def _summarise(
    factor: np.void,
    partners: Factors,
    first: int,
    stride: int,
    beliefs: Records,
    index: Index,
    prior: float,
    listed: bool,
    summary: np.void,
    held: Floats,
    slot: int | np.int64,
) -> None:
    mean, variance, count = 0.0, 0.0, 0
    for other in range(first, len(partners), stride):
        partner = partners[max(other, 0)]
        if not _crossed(factor, partner, listed):
            continue
        entry, value = find(beliefs, index, mix(factor["key"], partner["key"])), np.float64(partner["value"])
        if entry < 0:
            field = find(beliefs, index, field_key(factor, partner))
            guess = prior * factor["share"] * partner["share"]
            variance += value * value * (guess if field < 0 else np.float64(beliefs[field]["spread"]) ** 2)
        elif beliefs[entry]["column"] < 0:
            mean += value * beliefs[entry]["mean"]
            variance += (value * beliefs[entry]["spread"]) ** 2
        elif count < held.shape[1]:  # There is room for every column, so only keys that collide could fail this.
            held[slot, count, 0], held[slot, count, 1] = beliefs[entry]["column"], value
            count += 1
    summary["mean"], summary["variance"], summary["held"] = mean, variance, count
    summary["centre"], summary["spread"] = _scale(factor, beliefs, index)
