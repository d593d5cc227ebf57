"""The serving copy: the admissible hypotheses collapsed to one mean and one triangular factor."""

from math import e, log, sqrt
from typing import Self

import numpy as np

from denband.compiled import entry, kernel
from denband.errors import UnreadableStateError
from denband.policies.auto.layout import LEVEL, Ensemble, cell, cells
from denband.policies.auto.ranking.exploration import (
    add_probe,
    add_retrial,
    exploration,
    growth,
    is_probing,
    is_retrying,
    worth_of_exploring,
)
from denband.policies.auto.ranking.mixture import collapse, mean_multiplier
from denband.policies.auto.scales import reward_range
from denband.policies.policy import Floats, State

VERSION = 2
# Rows are scored this many at a time, transposed, so that each sits in a vector lane of its own.
BLOCK = 64
GROWTH, LOW, HIGH = -3, -2, -1


class AutoRanker:
    """One array holds the means, the centres, the factor's cells as float32, the growth and the rewards' range."""

    __slots__ = ("_packed", "_width")

    def __init__(self, packed: Floats, width: int) -> None:
        self._packed = packed
        self._width = width

    def score(self, rows: Floats) -> tuple[Floats, Floats]:
        if rows.shape[1] != self._width:
            raise ValueError(f"rows have {rows.shape[1]} columns, and the ranker has {self._width}")
        means, widths = np.empty(len(rows)), np.empty(len(rows))
        score_rows(self._packed, rows, means, widths)
        return means, widths

    def state(self) -> State:
        return {"version": VERSION, "width": self._width, "packed": self._packed.tobytes()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        version, width, packed = state.get("version"), state.get("width"), state.get("packed")
        if version not in (1, VERSION) or not isinstance(width, int) or not isinstance(packed, bytes):
            raise UnreadableStateError("the ranker's state is not of a version that this release reads")
        if version == 1:
            # It has no growth, which is the same as a growth of zero.
            packed = packed[: 8 * LOW] + bytes(8) + packed[8 * LOW :]
        if width < 0 or len(packed) != 8 * packed_size(width + 1):
            raise UnreadableStateError("the ranker's state has the wrong size")
        return cls(np.frombuffer(packed).copy(), width)


def packed_size(columns: int) -> int:
    return 2 * columns + (cells(columns) + 1) // 2 + 3


@kernel
def cholesky(lower: Floats, columns: int) -> None:
    """Factor a packed covariance in place. A direction with no variance of its own gets a column of zeros."""
    for i in range(columns):
        row = lower[cell(i, 0) :]
        variance = row[i]
        for j in range(i + 1):
            other, value = lower[cell(j, 0) :], row[j]
            for k in range(j):
                value -= row[k] * other[k]
            if j < i:
                row[j] = value / other[j] if other[j] else 0.0
            else:
                row[j] = sqrt(value) if value > 1e-14 * abs(variance) else 0.0


@entry
def pack(ensemble: Ensemble, packed: Floats) -> None:
    """Fill an array of zeros. An unseen column has no scale yet: its diagonal holds minus its width for any value."""
    columns = len(ensemble.columns)
    factor = packed[2 * columns :].view(np.float32)
    lower = np.zeros(len(ensemble.covariances))
    collapse(ensemble, packed[:columns], lower)
    packed[LOW], packed[HIGH] = reward_range(ensemble.totals[0])
    if not ensemble.totals[0].learned:
        factor[LEVEL] = 1.0
        return
    alpha = exploration(ensemble) * worth_of_exploring(ensemble)
    packed[GROWTH] = growth(ensemble) / mean_multiplier(ensemble) ** 2
    if is_probing(ensemble):
        add_probe(ensemble, lower)
    elif is_retrying(ensemble):
        add_retrial(ensemble, lower)
    cholesky(lower, columns)
    for i in range(columns):
        packed[columns + i] = ensemble.columns[i].centre
        for j in range(i + 1):
            factor[cell(i, j)] = alpha * lower[cell(i, j)]
        if i != LEVEL and not ensemble.columns[i].prior:
            factor[cell(i, i)] = -alpha * sqrt(ensemble.totals[0].effect_variance)


@kernel
def into_range(mean: float, width: float, low: float, high: float) -> tuple[float, float]:
    """Bring the mean as far into range as it can go without moving the upper bound, mean + width."""
    shift = min(max(low - mean, 0.0), width) + min(high - mean, 0.0)
    return mean + shift, width - shift


@entry
def score_rows(packed: Floats, rows: Floats, means: Floats, widths: Floats) -> None:
    """Fill in each centred row's mean zᵀm and width ‖Lᵀz‖, where L is the factor."""
    columns = rows.shape[1] + 1
    factor = packed[2 * columns :].view(np.float32)
    work = np.empty((columns + 3, min(len(rows), BLOCK)))
    # For each row of a block, `part` is the entry of Lᵀz that is being summed.
    mean, variance, part = work[columns], work[columns + 1], work[columns + 2]
    for start in range(0, len(rows), BLOCK):
        count = min(BLOCK, len(rows) - start)
        for k in range(count):
            work[LEVEL, k], mean[k], variance[k] = 1.0, 0.0, 0.0
            for i in range(1, columns):
                work[i, k] = rows[start + k, i - 1] - packed[columns + i]
        for j in range(columns):
            coefficient, diagonal = packed[j], np.float64(factor[cell(j, j)])
            for k in range(count):
                mean[k] += coefficient * work[j, k]
                part[k] = diagonal * (work[j, k] if diagonal >= 0 else work[j, k] != 0)
            # Four columns at a time, to spare loads and stores of the running sum.
            rest = columns - (columns - j - 1) % 4
            for i in range(j + 1, rest, 4):
                a, b, c, d = factor[cell(i, j)], factor[cell(i + 1, j)], factor[cell(i + 2, j)], factor[cell(i + 3, j)]
                for k in range(count):
                    part[k] += a * work[i, k] + b * work[i + 1, k] + c * work[i + 2, k] + d * work[i + 3, k]
            for i in range(rest, columns):
                value = np.float64(factor[cell(i, j)])
                for k in range(count):
                    part[k] += value * work[i, k]
            for k in range(count):
                variance[k] += part[k] ** 2
        for k in range(count):
            if packed[GROWTH]:
                variance[k] *= log(e + packed[GROWTH] * variance[k])
            means[start + k], widths[start + k] = into_range(mean[k], sqrt(variance[k]), packed[LOW], packed[HIGH])
