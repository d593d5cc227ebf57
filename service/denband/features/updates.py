"""What one reward does to the table."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from denband.features.crossing import CONSTANT_KEY, CONTEXT_GAIN, field_key
from denband.features.scales import SETTLED, observe
from denband.features.table import Index, Records, enter, find
from denband.features.terms import CATEGORY, NUMBER, Terms, mix
from denband.learning.policy import Floats

# A category's first values are admitted at once. Later ones must be seen twice, which a visit id never is.
FREELY_ADMITTED = 32
SIGHTINGS = 4_096
# Recent sightings before a cross may have a column. One with a number waits for the number's scale to settle.
LEAST_HEAT = 4


@njit(cache=True)
def admit(
    terms: Terms,
    of_context: bool,
    beliefs: Records,
    history: Records,
    index: Index,
    sightings: NDArray[np.uint16],
    prior: float,
    now: int,
) -> None:
    """Note the values of numbers, and give an entry to each category that has earned one."""
    constant = np.uint64(CONSTANT_KEY)
    for term in terms:
        if term["kind"] >= NUMBER:
            entry = enter(beliefs, history, index, term["key"])
            if entry >= 0:
                observe(beliefs, history, entry, float(term["value"]), now)
        elif term["kind"] == CATEGORY:
            key = mix(constant, term["key"]) if of_context else mix(term["key"], constant)
            if find(beliefs, index, key) >= 0:
                continue
            own, other = term["field"], np.uint32(CONSTANT_KEY)
            field = field_key(other, own) if of_context else field_key(own, other)
            entry = find(beliefs, index, field)
            slot, fingerprint = key % np.uint64(SIGHTINGS), np.uint16(key >> np.uint64(48))
            if entry < 0 or history[entry]["count"] < FREELY_ADMITTED or sightings[slot] == fingerprint:
                share = term["share"] * (CONTEXT_GAIN if of_context else 1.0)
                _enter_cross(beliefs, history, index, key, field, share, prior)
            else:
                sightings[slot] = fingerprint


@njit(cache=True)
def enrol(
    crosses: Records, terms: Terms, beliefs: Records, history: Records, index: Index, prior: float, row: Floats
) -> tuple[float, float]:
    """Give new crosses their entries, fill the policy's row, and return the mean and variance of the rest."""
    mean = variance = 0.0
    admitted = True
    for cross in crosses:
        if cross["context_term"] == 0 or terms[cross["arm_term"]]["kind"] != CATEGORY:
            admitted = cross["entry"] >= 0 or terms[cross["arm_term"]]["kind"] != CATEGORY
        if cross["entry"] < 0 and admitted:
            cross["entry"] = _enter_cross(beliefs, history, index, cross["key"], cross["field"], cross["share"], prior)
        if cross["entry"] < 0:
            continue
        belief = beliefs[cross["entry"]]
        if belief["column"] >= 0:
            row[belief["column"]] += cross["value"]
        else:
            mean += cross["value"] * belief["mean"]
            variance += (cross["value"] * belief["spread"]) ** 2
    return mean, variance


@njit(cache=True, error_model="numpy")
def update(
    crosses: Records,
    beliefs: Records,
    history: Records,
    exposure: float,
    error: float,
    variance: float,
    noise: float,
    bar: float,
) -> int:
    """A Kalman step that keeps only the diagonal. Returns the cross most deserving of a column, or -1.

    Variances are in units of the reward's. `error` is in the reward's own unit, as means are.
    """
    best = -1
    for place in range(len(crosses)):
        cross = crosses[place]
        if cross["entry"] < 0:
            continue
        belief, past = beliefs[cross["entry"]], history[cross["entry"]]
        past["heat"] += 1
        history[past["field"]]["heat"] += 1
        if belief["column"] >= 0:
            continue
        value, prior = exposure * cross["value"], float(beliefs[past["field"]]["spread"]) ** 2
        others = noise + max(variance - (value * belief["spread"]) ** 2, 0.0)
        past["precision"] += value * value / others
        past["total"] += value * (error + value * belief["mean"]) / others
        posterior = 1 / (past["precision"] + 1 / prior)
        belief["mean"], belief["spread"] = past["total"] * posterior, np.sqrt(posterior)
        if past["heat"] * prior > bar and past["heat"] >= (LEAST_HEAT if cross["value"] == 1 else SETTLED):
            best, bar = place, past["heat"] * prior
    return best


@njit(cache=True)
def _enter_cross(
    beliefs: Records, history: Records, index: Index, key: np.uint64, field_key: np.uint64, share: float, prior: float
) -> int:
    field = enter(beliefs, history, index, field_key)
    entry = -1 if field < 0 else enter(beliefs, history, index, key)
    if field >= 0 and not history[field]["share"]:
        history[field]["share"], beliefs[field]["spread"] = share, np.sqrt(share * prior)
    if entry >= 0:
        history[field]["count"] = min(history[field]["count"] + 1, FREELY_ADMITTED)
        history[entry]["field"], beliefs[entry]["spread"] = field, beliefs[field]["spread"]
    return entry
