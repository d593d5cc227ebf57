"""The arrays that hold an ensemble.

A *hypothesis* is a Gaussian belief about the columns' coefficients. Its *weight* is the posterior probability that it
is right. Hypotheses sit in fixed slots along the last axis of each array, so that one vector instruction updates
several of them. Column 0 is the *level* (an intercept); the caller's columns follow.

A hypothesis also believes in two *level terms*, a multiplier and an addend, which move all rewards together and so
leave the order of arms alone. The multiplier is kept less 1, so that zeros mean the usual level.

Records are stored as raw bytes, so the order and the types of their fields are part of the stored format.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from denband.compiled import entry, kernel
from denband.policies.guard import EXTENT
from denband.policies.policy import Floats

Records = NDArray[Any]
Record = Any

LEVEL = 0

# The serving expert fills the first slots, once for each model of how tastes drift.
# One is steady, the next few are random walks, and then some follow a trend. In the last, only the level swings.
STEADY = 0
WALKS = 4
FIRST_SWING = 9
DRIFT_MODELS = 11

# That all rewards have suddenly moved together.
RISE = DRIFT_MODELS
FALL = RISE + 1
# Their weights are their odds against the rest, times this, so that they sway nothing until they are adopted.
EVEN_ODDS = 1e-50

# The expert's auditor is a set of change hypotheses. Each says that a change of one kind began at one round.
REDRAW = 0  # new coefficients
SHIFT = 1  # nearby coefficients
LOCAL = 2  # new coefficients for the columns that one row uses
REDRAW_ALL = 3  # new coefficients and a new level
REVERSAL = 4  # coefficients that turn against the old ones, as when people tire of what they liked
RECURRENCE = 5  # a retired expert's coefficients, which need no slot here
KINDS = 6
FIRST_CHANGE = FALL + 1
# Kind k has the slots from CHANGE_SLOTS[k] up to CHANGE_SLOTS[k + 1]. Reversals borrow the last few of the redraws'.
CHANGE_SLOTS = (FIRST_CHANGE, FIRST_CHANGE + 5, FIRST_CHANGE + 9, FIRST_CHANGE + 13, FIRST_CHANGE + 15)
FIRST_REVERSAL = FIRST_CHANGE + 3

# The serving expert as it was when the posterior last favoured it, and then the retired experts. None of these learn.
CHECKPOINT = CHANGE_SLOTS[-1]
FIRST_RETIRED = CHECKPOINT + 1
SLOTS = 36

WARM_UP = 64
RECENT_ROWS = 24
# The mean of recent predictions is over about this many.
RECENT_PREDICTIONS = 100

MULTIPLIER, ADDEND = range(2)
# What is kept of a level term: its mean and velocity, its covariance with each term, and then with each column.
MEAN, VELOCITY, WITH_TERM, WITH_COLUMN = 0, 1, 2, 4
# Since the last level shift, the level is back, or is off, or has stood for so long that it is accepted.
USUAL, OFF, ACCEPTED = range(3)


def _record(fields: dict[str, Any]) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


_COUNT, _REAL = "<i8", "<f8"
_CACHE_LINE = 64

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
        "counted": _COUNT,  # whether a reward is `base` plus a count of `hit_size`, as a click is, or else measured
        "base": _REAL,
        "hit_size": _REAL,
        "noise": _REAL,  # a reward's variance around its mean
        "noise_count": _REAL,
        "signal": _REAL,  # a first guess at the variance between arms
        "effect_variance": _REAL,  # the variance that one feature adds to an arm's mean
        "active": _REAL,  # how many columns are not zero in a usual row,
        "rows": _REAL,  # and how many rows that average rests on
        "usual_level": _REAL,
        "warm_up_count": _COUNT,  # rows of the warm-up so far
        "next_fit": _COUNT,
        "revised": _COUNT,  # the column whose prior was checked last
        "last_audit": _COUNT,
        "next_audit": _COUNT,  # 0 until the warm-up ends
        "exposure": _REAL,  # rounds audited
        # The serving expert.
        "expert": _COUNT,
        "born_at": _COUNT,
        "served": _COUNT,  # the rewards that it has learned
        "favoured_at": _COUNT,  # when it last held over half of the weight
        "drift_model": _COUNT,  # the one that led at that time
        # The last change.
        "changes": _COUNT,
        "began_at": _COUNT,
        "reused": _COUNT,
        "predecessor": _COUNT,  # the slot of the expert that it retired, or 0
        # The shares of measured rewards that fell far below and far above their predictions,
        "far_below": _REAL,
        "far_above": _REAL,
        "tail_count": _REAL,  # and how many rewards those rest on
        # While the expert is rejected: since when, who would succeed it, and when that change began.
        "rejected_at": _COUNT,
        "successor": _COUNT,
        "suspected_at": _COUNT,
        "next_review": _COUNT,
        "recent_prediction": _REAL,
        "surprise": _REAL,  # the fading sum of the last few errors
        # The last level shift.
        "level_state": _COUNT,
        "has_fallen": _COUNT,
        "is_back": _COUNT,  # whether predictions are again as they were before it
        "usual": (_REAL, (2,)),  # the level terms before it,
        "shifted": (_REAL, (2,)),  # and while the level is off
        "usual_reward": _REAL,  # the mean reward likewise
        "shifted_reward": _REAL,
        "time_off": _COUNT,  # rewards since then that did not repeat the one before
        "repeated_rows": _REAL,  # the share of the latest rows that were among the recent rows,
        "has_few_rows": _COUNT,  # and whether that is most, as with a fixed set of arms
    }
)
COLUMN = _record(
    {
        "extent": EXTENT,
        "centre": _REAL,
        "square": _REAL,  # the mean square of its values other than zero,
        "pooled": _REAL,  # and the same, pulled towards the other columns'
        "prior": _REAL,  # the prior variance of its coefficient; 0 while unseen
        "given_mean": _REAL,  # the belief that `reset` gave it
        "given_variance": _REAL,
    }
)
HYPOTHESIS = _record(
    {
        "weight": _REAL,  # 0 in an empty slot
        "drift_model": _COUNT,
        "born_at": _COUNT,  # for the checkpoint, when it was taken
        "change_counts": (_REAL, (KINDS,)),  # how many changes of each kind it believes in
        # For a retired expert.
        "expert": _COUNT,
        "served": _COUNT,
        "retired_at": _COUNT,
        # For a rise or a fall: what held at its birth, and the means of its sample.
        "reward_before": _REAL,
        "level_before": (_REAL, (2,)),
        "sampled": _COUNT,
        "mean_reward": _REAL,
        "mean_offset": _REAL,
        "mean_plain": _REAL,
    }
)


class Ensemble(NamedTuple):
    totals: Records  # (1,) of TOTALS
    columns: Records  # (columns,) of COLUMN
    hypotheses: Records  # (slots,) of HYPOTHESIS
    means: Floats  # (columns, slots)
    velocities: Floats  # (columns, slots)
    covariances: Floats  # (cells, slots): lower triangles, row by row, so that a new column only appends
    warm_up: Floats  # (rows, columns + 1): the warm-up's reward, offset and features
    level_terms: Floats  # (2, WITH_COLUMN + columns, slots)
    recent_rows: Floats  # (rows, columns): distinct centred rows, each with when it was last shown in the level's place


class Scratch(NamedTuple):
    """Working space for one reward."""

    row: Floats  # (columns,) centred, with the level's 1 first
    kept: Floats  # (columns,) the share of each coefficient that a change keeps
    gains: Floats  # (columns, slots) covariance times row
    level_gains: Floats  # (2, slots) the same for the level terms
    plain_mean: Floats  # (slots,) each hypothesis's mean for the row, without its level terms
    predicted_mean: Floats  # and with them,
    predicted_variance: Floats  # its variance,
    step: Floats  # how far its means move along the gain,
    shrink: Floats  # and how much its covariance falls along it
    decay: Floats  # (3, slots) the share of each coefficient that outlasts a round, to the powers 0, 1 and 2
    no_decay: Floats  # (3, slots) of ones
    momentum: Floats  # (slots,) how fast the velocity learns
    level_decay: Floats  # (slots,) the share of a swing that outlasts a round


@kernel
def cell(i: int, j: int) -> int:
    """Where a covariance keeps entry (i, j)."""
    return i * (i + 1) // 2 + j if i >= j else j * (j + 1) // 2 + i


def cells(columns: int) -> int:
    return columns * (columns + 1) // 2


def _aligned_zeros(rows: int, slots: int) -> Floats:
    """NumPy aligns to 16 bytes only, and vector loads that straddle cache lines make learning a quarter slower."""
    spare = np.zeros(rows * slots + _CACHE_LINE // 8)
    start = -spare.ctypes.data % _CACHE_LINE // 8
    return spare[start : start + rows * slots].reshape(rows, slots)


def allocate(columns: int, slots: int, warm_up_rows: int) -> Ensemble:
    return Ensemble(
        np.zeros(1, TOTALS),
        np.zeros(columns, COLUMN),
        np.zeros(slots, HYPOTHESIS),
        np.zeros((columns, slots)),
        np.zeros((columns, slots)),
        _aligned_zeros(cells(columns), slots),
        np.zeros((warm_up_rows, columns + 1)),
        np.zeros((2, WITH_COLUMN + columns, slots)),
        np.zeros((RECENT_ROWS if slots == SLOTS else 0, columns)),
    )


@entry
def allocate_scratch(columns: int, slots: int) -> Scratch:
    by_column, by_slot = np.empty((2, columns)), np.zeros((15, slots))
    for power in range(9, 15):
        for h in range(slots):
            by_slot[power, h] = 1.0
    return Scratch(
        row=by_column[0],
        kept=by_column[1],
        gains=np.empty((columns, slots)),
        level_gains=by_slot[7:9],
        plain_mean=by_slot[6],
        predicted_mean=by_slot[0],
        predicted_variance=by_slot[1],
        step=by_slot[2],
        shrink=by_slot[3],
        decay=by_slot[9:12],
        no_decay=by_slot[12:],
        momentum=by_slot[5],
        level_decay=by_slot[4],
    )


def resized(ensemble: Ensemble, columns: int, slots: int, warm_up_rows: int) -> Ensemble:
    """A copy with other dimensions. Zeros stand for an unseen column or an empty slot."""
    copy = allocate(columns, slots, warm_up_rows)
    for old, new in zip(ensemble, copy, strict=True):
        shared = tuple(slice(size) for size in np.minimum(old.shape, new.shape))
        new[shared] = old[shared]
    return copy
