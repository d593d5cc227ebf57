"""Numbers in any unit to standard scores.

A scale is fixed soon after a feature appears, since moving it would look like a change of taste.
It is measured anew only when values keep falling outside it, or keep looking alike under it.
"""

import numpy as np

from denband.compiled import compiled
from denband.models.hybrid.table import Records

SETTLED = 32
USUAL = 3.0
ALIKE = 0.02
MOST_MISFITS = 16


@compiled(error_model="numpy")
def standardise(value: float, centre: float, spread: float) -> float:
    """Beyond the usual range scores keep their order but stay under 5, so that a stray value does little harm."""
    if not spread:
        return 1.0 if value else 0.0
    score = (value - centre) / spread
    if abs(score) <= USUAL:
        return score
    squashed = USUAL + 2 - 4 / (abs(score) - USUAL + 2)
    return squashed if score > 0 else -squashed


@compiled(error_model="numpy")
def observe(beliefs: Records, history: Records, entry: int, value: float, now: int) -> None:
    """Only values that differ from the last count, or showing the best arm again and again would shrink the spread."""
    scale, past = beliefs[entry], history[entry]
    past["heat"] += 1
    if past["count"] and value == past["last"]:
        return
    step, past["last"] = abs(value - past["last"]), value
    if past["count"] >= SETTLED or (past["count"] >= SETTLED // 4 and past["heat"] > SETTLED):
        misfit = abs(value - scale["mean"]) > USUAL * scale["spread"] or step < ALIKE * scale["spread"]
        past["misfits"] = max(past["misfits"] + (1 if misfit else -1), 0)
        if past["misfits"] < MOST_MISFITS:
            return
        past["count"] = past["misfits"] = 0
    if not past["count"]:
        past["born"], past["heat"], past["total"], past["precision"] = now, 1, 0, 0
    if past["count"] >= 4:
        reach = 2 * USUAL * scale["spread"]
        value = min(max(value, past["total"] - reach), past["total"] + reach)
    # Welford's recurrence, with the mean in `total` and the variance in `precision`.
    past["count"] += 1
    deviation = value - past["total"]
    past["total"] += deviation / past["count"]
    past["precision"] += (deviation * (value - past["total"]) - past["precision"]) / past["count"]
    # Centring a number that most arms lack would hide the fact that this arm has it.
    if past["count"] > 1 and 2 * past["heat"] > now - past["born"]:
        scale["mean"], scale["spread"] = past["total"], np.sqrt(past["precision"])
    else:
        scale["mean"], scale["spread"] = 0, np.sqrt(past["precision"] + past["total"] ** 2)
