"""The arrays that hold an ensemble.

An *account* is a Gaussian belief about the columns' weights, with a posterior probability of its own. Accounts
sit in fixed slots along the last axis of each array, so that one vector instruction updates several of them.
Column 0 is the level (an intercept); the caller's columns follow.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from denband.compiled import kernel
from denband.policies.policy import Floats

Records = NDArray[Any]
Record = Any

LEVEL = 0

# The serving expert fills the first slots, once for each pace at which tastes may be drifting.
# One is steady, the next few walk at random, and the rest follow a trend.
STEADY = 0
WALKS = 4
PACES = 9
# Its auditor's rivals, each of which says that a change of some kind began at some round.
FIRST_RIVAL = PACES
# FRESH: new weights. SHIFT: nearby weights. LOCAL: new weights for one row's columns. UPHEAVAL: new weights and level.
# RETURN: a retired expert's weights.
FRESH, SHIFT, LOCAL, UPHEAVAL, RETURN = range(5)
KINDS = 5
RIVAL_SLOTS = (FIRST_RIVAL, FIRST_RIVAL + 5, FIRST_RIVAL + 9, FIRST_RIVAL + 13, FIRST_RIVAL + 15)
# The serving expert as it was when last beyond doubt, and then the retired experts. None of these learn.
TRUSTED = RIVAL_SLOTS[-1]
FIRST_RETIRED = TRUSTED + 1
SLOTS = 32

WARM_UP = 64


def _record(fields: dict[str, Any]) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


_COUNT, _REAL = "<i8", "<f8"

# How far out a column's or the reward's values have been. Slack widens the fence while strays keep coming.
EXTENT = _record({"count": _COUNT, "peak": _REAL, "runner_up": _REAL, "slack": _REAL})
REWARDS = _record(
    {
        "extent": EXTENT,
        "count": _REAL,
        "mean": _REAL,
        "variance": _REAL,
        "low": _REAL,
        "high": _REAL,
        "at_low": _REAL,  # the share of rewards that equal `low`
        "distinct": _COUNT,  # exact up to 2
        "last": _REAL,
        "before_last": _REAL,
        "run": _COUNT,  # how many in a row have repeated the one before,
        "repeats": _REAL,  # and the share that usually do
    }
)
TOTALS = _record(
    {
        "learned": _COUNT,
        "rewards": REWARDS,
        "counted": _COUNT,  # whether a reward is `base` plus a count of `quantum`, as a click is, or else measured
        "base": _REAL,
        "quantum": _REAL,
        "noise": _REAL,  # a reward's variance around its mean
        "noise_count": _REAL,
        "signal": _REAL,  # a first guess at the variance between arms
        "spread": _REAL,  # the variance that one feature adds to an arm's mean
        "active": _REAL,  # how many columns are not zero in a usual row,
        "rows": _REAL,  # and how many rows that average rests on
        "usual_level": _REAL,
        "early": _COUNT,  # rows of the warm-up so far
        "next_fit": _COUNT,
        "reviewed": _COUNT,  # the column whose prior was checked last
        "last_audit": _COUNT,
        "next_audit": _COUNT,  # 0 until the warm-up ends
        "exposure": _REAL,  # rounds audited
        # The serving expert.
        "expert": _COUNT,
        "born_at": _COUNT,
        "served": _COUNT,
        "trusted_at": _COUNT,
        "pace": _COUNT,  # the pace that led when it was last trusted
        # The last change.
        "changes": _COUNT,
        "began_at": _COUNT,
        "reused": _COUNT,
        "predecessor": _COUNT,  # the slot of the expert that it retired, or 0
    }
)
COLUMN = _record(
    {
        "extent": EXTENT,
        "centre": _REAL,
        "square": _REAL,  # the mean square of its values other than zero,
        "pooled": _REAL,  # and the same, pulled towards the other columns'
        "prior": _REAL,  # the prior variance of its weight; 0 while unseen
        "told_mean": _REAL,  # the belief that `reset` gave it
        "told_variance": _REAL,
    }
)
ACCOUNT = _record(
    {
        "weight": _REAL,  # 0 in an empty slot
        "pace": _COUNT,
        "born_at": _COUNT,
        "seen": (_REAL, (KINDS,)),  # how many changes of each kind it believes in
        # For a retired expert.
        "expert": _COUNT,
        "served": _COUNT,
        "retired_at": _COUNT,
    }
)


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
    fade: Floats  # (slots,) the share of each weight that outlasts a round
    momentum: Floats  # (slots,) how fast the velocity learns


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
