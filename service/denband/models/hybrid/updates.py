"""What one reward does to the table."""

import numpy as np
from numpy.typing import NDArray

from denband.compiled import compiled
from denband.features.keys import Keys, mix
from denband.features.terms import CATEGORY, Numbers, Terms
from denband.models.hybrid.crossing import CROSS, crosses_of, factors_of, field_key
from denband.models.hybrid.factors import LABEL, SCALED
from denband.models.hybrid.scales import SETTLED, observe
from denband.models.hybrid.table import CAPACITY, Index, Records, enter, find
from denband.policies.policy import Floats

# A category's first values are admitted at once. Later ones must be seen twice, which a visit id never is.
FREELY_ADMITTED = 32
SIGHTINGS = 4_096


@compiled(nogil=True)
def meet(
    terms: Terms,
    numbers: Numbers,
    ids: Keys,
    listed: bool,
    beliefs: Records,
    history: Records,
    index: Index,
    sightings: NDArray[np.uint16],
    prior: float,
    now: int,
    row: Floats,
) -> tuple[Records, float, float, int]:
    """Take note of an arm that was shown, and fill in its row. Returns its crosses, and the tail's mean and variance.

    The last figure is 0, or else the room that the table needs first, and then nothing has been done.
    """
    factors, partners = factors_of(terms, numbers, ids)
    needed = len(factors) * (len(partners) + 1) + len(partners) * (min(len(factors), 3 * len(terms)) + 2)
    if len(beliefs) < min(index[-1] + needed, CAPACITY):
        return np.empty(0, CROSS), 0.0, 0.0, needed
    for place in range(len(factors)):
        _admit(factors[place], factors[place], partners[0], beliefs, history, index, sightings, prior, now)
    for place in range(len(partners)):
        _admit(partners[place], partners[0], partners[place], beliefs, history, index, sightings, prior, now)
    crosses = crosses_of(factors, partners, beliefs, index, listed)
    mean, variance = _enrol(crosses, terms, beliefs, history, index, prior, row)
    return crosses, mean, variance, 0


@compiled()
def _admit(
    subject: np.void,
    factor: np.void,
    partner: np.void,
    beliefs: Records,
    history: Records,
    index: Index,
    sightings: NDArray[np.uint16],
    prior: float,
    now: int,
) -> None:
    """Note a number's value, or admit a label that has earned it. The subject's own effect is `factor` × `partner`."""
    if subject["role"] >= SCALED:
        entry = enter(beliefs, history, index, subject["key"])
        if entry >= 0:
            observe(beliefs, history, entry, np.float64(subject["value"]), now)
    key = mix(factor["key"], partner["key"])
    if subject["role"] != LABEL or find(beliefs, index, key) >= 0:
        return
    field = find(beliefs, index, field_key(factor, partner))
    slot, fingerprint = key % np.uint64(SIGHTINGS), np.uint16(key >> np.uint64(48))
    if field < 0 or history[field]["count"] < FREELY_ADMITTED or sightings[slot] == fingerprint:
        _enter_cross(beliefs, history, index, key, field_key(factor, partner), np.float64(subject["share"]), prior)
    else:
        sightings[slot] = fingerprint


@compiled()
def _enrol(
    crosses: Records, terms: Terms, beliefs: Records, history: Records, index: Index, prior: float, row: Floats
) -> tuple[float, float]:
    mean = variance = 0.0
    refused = -1
    for place in range(len(crosses)):
        cross = crosses[place]
        term = cross["origin"][0]
        if cross["entry"] < 0 and terms[term]["kind"] == CATEGORY and not cross["origin"][2]:
            refused = term  # A label without an effect of its own has not been admitted.
        if cross["entry"] < 0 and term != refused:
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


@compiled(error_model="numpy", nogil=True)
def update(
    crosses: Records,
    beliefs: Records,
    history: Records,
    exposure: float,
    error: float,
    variance: float,
    noise: float,
    bar: float,
    least_heat: float,
) -> int:
    """A Kalman step that keeps only the diagonal. Returns the cross most deserving of a column, or -1.

    Variances are in units of the reward's. `error` is in the reward's own unit, as means are.
    A cross with a number waits longer than `least_heat` for a column, for the number's scale to settle.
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
        if past["heat"] * prior > bar and past["heat"] >= (least_heat if cross["value"] == 1 else SETTLED):
            best, bar = place, past["heat"] * prior
    return best


@compiled()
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
