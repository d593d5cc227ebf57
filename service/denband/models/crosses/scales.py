"""Numbers in any unit to standard scores and ranks.

A scale is fixed soon after a feature appears, since moving it would look like a change of taste.
It is measured anew only when values keep falling outside it, or keep looking alike under it.
"""

import numpy as np

from denband.compiled import inlined, kernel
from denband.models.crosses.table import Record, record_type

SETTLED = 32
SAMPLE_SIZE = 64
USUAL = 3.0
ALIKE = 0.02
MOST_MISFITS = 16

SCALE = record_type(
    key="<u8",
    centre="<f4",
    spread="<f4",
    # The moments of the values that it was measured from, and their count.
    mean="<f8",
    variance="<f8",
    count="<i4",
    misfits="<i4",
    # How many rewards had been learned when measuring began and when it was last seen, and how many had this number.
    born_at="<i8",
    seen_at="<i8",
    sightings="<f4",
    last="<f4",
)
# The first values of a number that is in no list, in rising order.
SAMPLE = record_type(key="<u8", count="<i4", of_arms="<i4", values=("<f4", (SAMPLE_SIZE,)))


@inlined
def standardise(value: float, centre: float, spread: float) -> float:
    """Beyond the usual range scores keep their order but stay under 5, so that a stray value does little harm."""
    if not spread:
        return 1.0 if value else 0.0
    score = (value - centre) / spread
    if abs(score) <= USUAL:
        return score
    squashed = USUAL + 2 - 4 / (abs(score) - USUAL + 2)
    return squashed if score > 0 else -squashed


@kernel
def rank(sample: Record, value: float) -> float:
    """From 0 to 1. It rises steadily between the sample's values, and ties share their middle rank."""
    values, count = sample.values, sample.count
    below = equal = 0
    for place in range(count):
        below += values[place] < value
        equal += values[place] == value
    if equal:
        return float((below + (equal - 1) / 2) / (count - 1))
    if not 0 < below < count:
        return float(below / count)
    return float((below - (values[below] - value) / (values[below] - values[below - 1])) / (count - 1))


@kernel
def place_in_range(sample: Record, value: float) -> float:
    """From 0 to 1, over the sample's range without its few most extreme values."""
    trimmed = sample.count // 16
    low, high = sample.values[trimmed], sample.values[sample.count - 1 - trimmed]
    return float(min(max((value - low) / (high - low), 0.0), 1.0)) if high > low else 0.5


@kernel
def observe(scale: Record, value: float, now: int) -> bool:
    """Returns whether the value differs from the last. Showing the best arm again and again would shrink the spread."""
    scale.sightings += 1
    scale.seen_at = now
    if scale.count and value == scale.last:
        return False
    step, scale.last = abs(value - scale.last), value
    if scale.count >= SETTLED or (scale.count >= SETTLED // 4 and scale.sightings > SETTLED):
        misfit = abs(value - scale.centre) > USUAL * scale.spread or step < ALIKE * scale.spread
        scale.misfits = max(scale.misfits + (1 if misfit else -1), 0)
        if scale.misfits < MOST_MISFITS:
            return True
        scale.count = scale.misfits = 0
    _measure(scale, value, now)
    return True


@inlined
def _measure(scale: Record, value: float, now: int) -> None:
    if not scale.count:
        scale.born_at, scale.sightings, scale.mean, scale.variance = now, 1, 0, 0
    if scale.count >= 4:
        reach = 2 * USUAL * scale.spread
        value = min(max(value, scale.mean - reach), scale.mean + reach)
    scale.count += 1
    deviation = value - scale.mean
    scale.mean += deviation / scale.count
    scale.variance += (deviation * (value - scale.mean) - scale.variance) / scale.count
    # Centring a number that most arms lack would hide the fact that this arm has it.
    if scale.count > 1 and 2 * scale.sightings > now - scale.born_at:
        scale.centre, scale.spread = scale.mean, np.sqrt(scale.variance)
    else:
        scale.centre, scale.spread = 0, np.sqrt(scale.variance + scale.mean**2)


@kernel
def add_to_sample(sample: Record, value: float) -> None:
    if sample.count < SAMPLE_SIZE:
        values, place = sample.values, sample.count
        while place and values[place - 1] > value:
            values[place] = values[place - 1]
            place -= 1
        values[place] = value
        sample.count += 1
