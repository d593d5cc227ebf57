"""Arms' terms times the context's terms. Each product, a cross, has a weight in the policy or in the table."""

import numpy as np
from numba import njit

from denband.features.scales import standardise
from denband.features.table import Index, Records, find
from denband.features.terms import CATEGORY, CONSTANT, LISTED, NUMBER, TERM, Key, Terms, mix
from denband.learning.policy import Floats

CROSS = np.dtype(
    [
        ("key", "u8"),
        ("field", "u8"),
        ("value", "f8"),
        ("share", "f8"),
        ("entry", "i4"),
        ("arm_term", "i4"),
        ("context_term", "i4"),
    ],
    align=True,
)
# A context term's share is multiplied by this to give the share of its cross with an arm's term.
CONTEXT_GAIN = 3.0
# Crosses expected to explain less are left out; a long list then meets the context through its sketch alone.
LEAST_SHARE = 1e-4
CONSTANT_KEY = 1


@njit(cache=True)
def term_value(term: np.void, beliefs: Records, index: Index) -> float:
    if term["kind"] < NUMBER:
        return float(term["value"])
    entry = find(beliefs, index, term["key"])
    if entry < 0:
        return 1.0
    return standardise(float(term["value"]), float(beliefs[entry]["mean"]), float(beliefs[entry]["spread"]))


@njit(cache=True)
def partners_of(context: Terms, beliefs: Records, index: Index) -> Terms:
    """The context's terms with standard values. A category not yet admitted, such as a visit id, gets 0."""
    partners = np.empty(len(context), TERM)
    for place in range(len(context)):
        term = context[place]
        partners[place] = term
        known = term["kind"] != CATEGORY or find(beliefs, index, mix(np.uint64(CONSTANT_KEY), term["key"])) >= 0
        partners[place]["value"] = term_value(term, beliefs, index) if known else 0.0
        if place:
            partners[place]["share"] *= CONTEXT_GAIN
    return partners


@njit(cache=True)
def field_key(arm_field: Key, context_field: Key) -> np.uint64:
    return mix(np.uint64(arm_field) + np.uint64(2), np.uint64(context_field))


@njit(cache=True)
def _crossed(term: np.void, partner: np.void, in_columns: bool) -> bool:
    if partner["kind"] == CONSTANT:
        return not (in_columns and term["kind"] == LISTED)
    return bool(partner["value"] != 0 and term["share"] * partner["share"] >= LEAST_SHARE)


@njit(cache=True)
def score_terms(
    terms: Terms, context: Terms, beliefs: Records, index: Index, prior: float, in_columns: bool, rows: Floats
) -> Floats:
    """Add each arm's crosses to its row if the policy holds them. Return the others' mean and variance, by arm.

    `prior` is the variance of a cross with a share of 1; `in_columns` says that plain lists are in the rows already.
    """
    partners = partners_of(context, beliefs, index)
    moments = np.zeros((2, len(rows)))
    # Arms tend to have the same terms in the same places, so each place keeps its last term's sums over the context.
    places, longest = 0, 0
    for at in range(len(terms)):
        places = 1 if terms[at]["kind"] == CONSTANT else places + 1
        longest = max(longest, places)
    keys, sums = np.zeros(longest, np.uint64), np.empty((longest, 4))
    most_held = min(len(partners), rows.shape[1])
    held, columns = np.empty(longest, np.int64), np.empty((longest, most_held), np.int64)
    factors = np.empty((longest, most_held))
    arm = place = -1
    for at in range(len(terms)):
        term = terms[at]
        arm, place = (arm + 1, 0) if term["kind"] == CONSTANT else (arm, place + 1)
        if keys[place] != term["key"]:
            keys[place], held[place] = term["key"], 0
            mean = variance = 0.0
            for partner in partners:
                if not _crossed(term, partner, in_columns):
                    continue
                entry = find(beliefs, index, mix(term["key"], partner["key"]))
                if entry < 0:
                    field = find(beliefs, index, field_key(term["field"], partner["field"]))
                    share = prior * term["share"] * partner["share"]
                    variance += partner["value"] ** 2 * (share if field < 0 else float(beliefs[field]["spread"]) ** 2)
                elif beliefs[entry]["column"] < 0:
                    mean += float(partner["value"]) * beliefs[entry]["mean"]
                    variance += (float(partner["value"]) * beliefs[entry]["spread"]) ** 2
                elif held[place] < most_held:
                    columns[place, held[place]] = beliefs[entry]["column"]
                    factors[place, held[place]] = partner["value"]
                    held[place] += 1
            scale = find(beliefs, index, term["key"]) if term["kind"] >= NUMBER else -1
            sums[place, 0], sums[place, 1], sums[place, 3] = mean, variance, -1.0
            if scale >= 0:
                sums[place, 2], sums[place, 3] = beliefs[scale]["mean"], beliefs[scale]["spread"]
        value = float(term["value"])
        if term["kind"] >= NUMBER:
            value = 1.0 if sums[place, 3] < 0 else standardise(value, sums[place, 2], sums[place, 3])
        moments[0, arm] += value * sums[place, 0]
        moments[1, arm] += value * value * sums[place, 1]
        for slot in range(held[place]):
            rows[arm, columns[place, slot]] += value * factors[place, slot]
    return moments


@njit(cache=True)
def crosses_of(terms: Terms, context: Terms, beliefs: Records, index: Index, in_columns: bool) -> Records:
    """One arm's crosses, one by one."""
    partners = partners_of(context, beliefs, index)
    crosses = np.empty(len(terms) * len(partners), CROSS)
    count = 0
    for arm_term in range(len(terms)):
        term = terms[arm_term]
        value = term_value(term, beliefs, index)
        for context_term in range(len(partners)):
            partner = partners[context_term]
            if value and _crossed(term, partner, in_columns):
                cross = crosses[count]
                cross["key"] = mix(term["key"], partner["key"])
                cross["field"] = field_key(term["field"], partner["field"])
                cross["value"], cross["share"] = value * partner["value"], term["share"] * partner["share"]
                cross["entry"] = find(beliefs, index, cross["key"])
                cross["arm_term"], cross["context_term"] = arm_term, context_term
                count += 1
    return crosses[:count]
