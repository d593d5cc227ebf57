"""The arrays that hold an ensemble.

An *account* is a Gaussian belief about the columns' weights, with a posterior probability of its own. Accounts
sit in fixed slots along the last axis of each array, so that one vector instruction updates several of them.
Column 0 is the level (an intercept); the caller's columns follow.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from denband.learning.auto.compiled import kernel
from denband.learning.policy import Floats

Records = NDArray[Any]
Record = Any

LEVEL = 0

# The serving expert fills the first slots, once for each pace at which tastes may be drifting.
STEADY = 0
WALKS = 4
PACES = 9
# Its auditor's rivals, each of which says that a change of some kind began at some round.
FIRST_RIVAL = PACES
FRESH, SHIFT, LOCAL, UPHEAVAL, RETURN = range(5)
KINDS = 5
RIVAL_SLOTS = (FIRST_RIVAL, FIRST_RIVAL + 5, FIRST_RIVAL + 9, FIRST_RIVAL + 13, FIRST_RIVAL + 15)
# The serving expert as it was when last beyond doubt, and then the retired experts. None of these learn.
TRUSTED = RIVAL_SLOTS[-1]
FIRST_RETIRED = TRUSTED + 1
SLOTS = 32

WARM_UP = 64


def _record(counts: str, reals: str, *others: tuple[str, Any]) -> np.dtype[Any]:
    fields = [(name, "<i8") for name in counts.split()] + [(name, "<f8") for name in reals.split()]
    return np.dtype([*fields, *others], align=True)


# The values that a column or the reward has taken, by distance from its usual one.
EXTENT = _record("count", "peak runner_up slack")
REWARDS = _record("run distinct", "count first last mean variance low high at_low repeats", ("extent", EXTENT))
TOTALS = _record(
    "learned early next_fit counted next_audit last_audit reviewed changes expert born_at served announced_at"
    " predecessor reused began_at",
    "noise noise_count signal spread active rows base quantum exposure",
    ("rewards", REWARDS),
    ("seen", ("<f8", (KINDS,))),
)
COLUMN = _record("", "centre square prior told_mean told_variance", ("extent", EXTENT))
ACCOUNT = _record("expert born_at served retired_at pace", "weight")


class Ensemble(NamedTuple):
    totals: Records  # (1,) of TOTALS
    columns: Records  # (columns,) of COLUMN
    accounts: Records  # (slots,) of ACCOUNT
    means: Floats  # (columns, slots)
    velocities: Floats  # (columns, slots)
    covariances: Floats  # (cells, slots): lower triangles, row by row, so that a new column only appends
    early: Floats  # (rows, columns + 1): the warm-up's reward, offset and features


class Scratch(NamedTuple):
    """Working space for one reward."""

    row: Floats  # (columns,) centred, with the level's 1 first
    kept: Floats  # (columns,) the share of each weight that a rival keeps
    gains: Floats  # (columns, slots) covariance times row
    predicted: Floats  # (slots,) each account's mean for the row,
    doubt: Floats  # its variance,
    step: Floats  # how far its means move along the gain,
    shrink: Floats  # and how much its covariance falls along it
    fade: Floats
    momentum: Floats


@kernel
def cell(i: int, j: int) -> int:
    """Where a covariance keeps entry (i, j)."""
    return i * (i + 1) // 2 + j if i >= j else j * (j + 1) // 2 + i


def cells(columns: int) -> int:
    return columns * (columns + 1) // 2


def allocate(columns: int, slots: int, early: int) -> Ensemble:
    return Ensemble(
        np.zeros(1, TOTALS),
        np.zeros(columns, COLUMN),
        np.zeros(slots, ACCOUNT),
        np.zeros((columns, slots)),
        np.zeros((columns, slots)),
        np.zeros((cells(columns), slots)),
        np.zeros((early, columns + 1)),
    )


def resized(ensemble: Ensemble, columns: int, slots: int, early: int) -> Ensemble:
    """A copy with other dimensions. Zeros stand for an unseen column or an empty slot."""
    copy = allocate(columns, slots, early)
    for old, new in zip(ensemble, copy, strict=True):
        shared = tuple(map(slice, map(min, old.shape, new.shape)))
        new[shared] = old[shared]
    return copy
