"""The usual size of each feature and of the reward, for the policies that are built on ridge regression."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from denband.compiled import compiled
from denband.policies.guard import EXTENT, FENCE, LEAST_VALUES, clear_extent, extend, is_dominated, is_outlier
from denband.policies.policy import Floats, State

RECENT = 32
NEGLIGIBLE = 1e-30

Arrays = tuple[NDArray[np.void], Floats, NDArray[np.int64], Floats, Floats, NDArray[np.bool_]]


class Magnitudes:
    """The upper quartile of each column's latest non-zero magnitudes. The reward is the last column.

    A column's `unit` follows that size in rare, large steps. It is 1 for features of the size that
    the papers assume, so on those a ridge means just what it does in print.
    """

    def __init__(self) -> None:
        self._extents = np.zeros(1, EXTENT)
        self._recent = np.zeros((1, RECENT))
        self._counts = np.zeros(1, np.int64)
        self._usual = np.ones(1)
        self._units = np.ones(1)
        self._mis_scaled = np.zeros(1, np.bool_)

    @property
    def units(self) -> Floats:
        return self._units[:-1]

    @property
    def reward(self) -> float:
        return float(self._usual[-1])

    @property
    def arrays(self) -> Arrays:
        """For compiled code that calls `observe` itself."""
        return self._extents, self._recent, self._counts, self._usual, self._units, self._mis_scaled

    def observe(self, row: Floats, reward: float) -> tuple[bool, bool]:
        """Whether the guard believes the observation, and whether a unit moved."""
        return observe(row, reward, *self.arrays)

    def take_mis_scaled(self) -> list[int]:
        """The columns whose first values have turned out to be outliers. What they taught must be unlearned."""
        columns: list[int] = np.flatnonzero(self._mis_scaled).tolist()
        self._mis_scaled[:] = False
        return columns

    def grow(self, width: int) -> None:
        before_reward = [len(self.units)] * (width - len(self.units))
        self._extents = np.insert(self._extents, before_reward, 0)
        self._recent = np.insert(self._recent, before_reward, 0, axis=0)
        self._counts = np.insert(self._counts, before_reward, 0)
        self._usual = np.insert(self._usual, before_reward, 1)
        self._units = np.insert(self._units, before_reward, 1)
        self._mis_scaled = np.zeros(width + 1, np.bool_)

    def reset(self, column: int) -> None:
        self._extents[column] = self._counts[column] = 0
        self._usual[column] = self._units[column] = 1

    def state(self) -> State:
        arrays = {name: getattr(self, f"_{name}").copy() for name in ("recent", "counts", "usual", "units")}
        return arrays | {"extents": self._extents.tobytes()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        magnitudes = cls()
        for name in ("recent", "counts", "usual", "units"):
            setattr(magnitudes, f"_{name}", np.array(state[name]))
        magnitudes._mis_scaled = np.zeros(len(state["units"]), np.bool_)
        if "extents" in state:
            magnitudes._extents = np.frombuffer(state["extents"], EXTENT).copy()
        else:
            magnitudes._extents = _extents_from(state["recent"], state["counts"])
        return magnitudes


def _extents_from(recent: Floats, counts: NDArray[np.int64]) -> NDArray[np.void]:
    """For a state of format 1, which has no extents, and whose recent values may hold an outlier."""
    sizes = np.sort(np.where(np.arange(RECENT) < counts[:, None], recent, 0.0))
    extents = np.zeros(len(counts), EXTENT)
    extents["count"], extents["second_peak"] = counts, sizes[:, -2]
    extents["peak"] = np.where(counts < LEAST_VALUES, sizes[:, -1], sizes[:, -2])
    return extents


@compiled()
def _upper_quartile(recent: Floats, count: int) -> float:
    # By counting, because numba takes seconds to compile a sort.
    quartile = np.inf
    for candidate in range(count):
        larger = 0
        for other in range(count):
            larger += recent[other] > recent[candidate]
        if larger <= (count + 1) // 4:
            quartile = min(quartile, recent[candidate])
    return quartile


@compiled(inline="always")
def _size(row: Floats, reward: float, column: int) -> float:
    size = abs(row[column] if column < len(row) else reward)
    return size if size >= NEGLIGIBLE else 0.0


@compiled()
def observe(
    row: Floats,
    reward: float,
    extents: NDArray[np.void],
    recent: Floats,
    counts: NDArray[np.int64],
    usual: Floats,
    units: Floats,
    mis_scaled: NDArray[np.bool_],
) -> tuple[bool, bool]:
    believed, moved = True, False
    for column in range(len(usual)):
        size = _size(row, reward, column)
        if size and is_outlier(extents[column], size):
            believed = False
    if not believed:
        return False, False
    for column in range(len(usual)):
        size = _size(row, reward, column)
        if not size:
            continue
        extend(extents[column], size)
        recent[column, counts[column] % RECENT] = size
        counts[column] += 1
        count = counts[column]
        if count <= RECENT or count % RECENT == 0 or size > FENCE * usual[column]:
            estimate = usual[column] = _upper_quartile(recent[column], min(count, RECENT))
            if column < len(row) and not 1 / 16 <= estimate / units[column] <= 2:
                units[column] = 1.0 if 1 / 16 <= estimate <= 2 else 2 * estimate
                moved = True
        if is_dominated(extents[column]):
            clear_extent(extents[column])
            counts[column] = 0
            mis_scaled[column] = moved = True
            # The outlier may be in this very observation.
            believed = False
    return believed, moved
