"""The guard against outliers, among rewards or among one feature's values.

A large value is believed only once another like it has been seen. One absurd value is therefore never learned, while a
large one that keeps coming is, however rare. The guard sees *distances*: how far a value lies from zero, or from its
neighbours. For each value, its user:

1. drops the value if `is_outlier`;
2. calls `extend`;
3. calls `clear_extent` and unlearns what the values taught if `is_dominated`, since the first few pass unchecked.
"""

from typing import Any

import numpy as np

from denband.compiled import kernel

# The fence stands this many times further out than the peak, and each outlier moves it out by the second factor.
FENCE = 50.0
WIDENING = 8.0
# An outlier is remembered for about this many values.
MEMORY = 20_000.0
# How many values it takes to tell an outlier from the rest.
LEAST_VALUES = 4

# How many distances were believed, the largest two, and how far outliers have widened the fence. It is stored as bytes.
EXTENT = np.dtype([("count", "<i8"), ("peak", "<f8"), ("second_peak", "<f8"), ("slack", "<f8")], align=True)
Extent = Any


@kernel
def is_outlier(extent: Extent, distance: float) -> bool:
    """Whether a value lies too far out to be learned. Outliers that keep coming push the fence out to meet them."""
    if not is_within_fence(extent, distance):
        extent.slack += WIDENING * (1 + extent.slack)
        return True
    extent.slack *= 1 - 1 / MEMORY
    return False


@kernel
def is_within_fence(extent: Extent, distance: float) -> bool:
    return bool(leap(extent, distance) <= FENCE * (1 + extent.slack))


@kernel
def leap(extent: Extent, distance: float) -> float:
    """How many times further out than the peak a value lies, or 0 while there are too few values to tell."""
    return float(distance / extent.peak) if extent.count >= LEAST_VALUES else 0.0


@kernel
def extend(extent: Extent, distance: float) -> None:
    """Count a value that is believed. A distance of zero says nothing of size."""
    if not distance:
        return
    if leap(extent, distance) > FENCE:
        # The outliers that widened the fence vouch for this value, and their slack is spent.
        extent.peak, extent.slack = distance, 0.0
    extent.count += 1
    extent.second_peak = max(extent.second_peak, min(extent.peak, distance))
    extent.peak = max(extent.peak, distance)


@kernel
def is_dominated(extent: Extent) -> bool:
    """Whether the first values have just turned out to hold an outlier, so that whatever was scaled by it is wrong."""
    return bool(extent.count == LEAST_VALUES and extent.peak > FENCE * extent.second_peak)


@kernel
def clear_extent(extent: Extent) -> None:
    extent.count = 0
    extent.peak = extent.second_peak = extent.slack = 0.0
