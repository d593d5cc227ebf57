"""The usual size of each feature and of the reward, estimated so that an outlier cannot move it."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from denband.compiled import compiled
from denband.policies.policy import Floats, State

RECENT = 32
# From this many values on, the usual size is never the largest of them.
LEAST_VALUES = 3
FEATURE_OUTLIER = 100.0
REWARD_OUTLIER = 1_000.0
NEGLIGIBLE = 1e-30

Arrays = tuple[Floats, NDArray[np.int64], Floats, Floats, NDArray[np.bool_]]


class Magnitudes:
    """The upper quartile of each column's latest non-zero magnitudes. The reward is the last column.

    A column's `unit` follows that size in rare, large steps. It is 1 for features of the size that
    the papers assume, so on those a ridge means just what it does in print.
    """

    def __init__(self) -> None:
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
        return self._recent, self._counts, self._usual, self._units, self._mis_scaled

    def observe(self, row: Floats, reward: float) -> tuple[float, bool]:
        """The factor that brings the observation down to a usual size (0: drop it), and whether a unit moved."""
        return observe(row, reward, *self.arrays)

    def take_mis_scaled(self) -> list[int]:
        """The columns whose first values have turned out to be outliers. What they taught must be unlearned."""
        columns: list[int] = np.flatnonzero(self._mis_scaled).tolist()
        self._mis_scaled[:] = False
        return columns

    def grow(self, width: int) -> None:
        before_reward = [len(self.units)] * (width - len(self.units))
        self._recent = np.insert(self._recent, before_reward, 0, axis=0)
        self._counts = np.insert(self._counts, before_reward, 0)
        self._usual = np.insert(self._usual, before_reward, 1)
        self._units = np.insert(self._units, before_reward, 1)
        self._mis_scaled = np.zeros(width + 1, np.bool_)

    def reset(self, column: int) -> None:
        self._counts[column] = 0
        self._usual[column] = self._units[column] = 1

    def state(self) -> State:
        return {name: getattr(self, f"_{name}").copy() for name in ("recent", "counts", "usual", "units")}

    @classmethod
    def from_state(cls, state: State) -> Self:
        magnitudes = cls()
        for name in ("recent", "counts", "usual", "units"):
            setattr(magnitudes, f"_{name}", np.array(state[name]))
        magnitudes._mis_scaled = np.zeros(len(state["units"]), np.bool_)
        return magnitudes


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


@compiled()
def observe(
    row: Floats,
    reward: float,
    recent: Floats,
    counts: NDArray[np.int64],
    usual: Floats,
    units: Floats,
    mis_scaled: NDArray[np.bool_],
) -> tuple[float, bool]:
    factor, moved = 1.0, False
    for column in range(len(usual)):
        is_reward = column == len(row)
        size = abs(reward if is_reward else row[column])
        if size < NEGLIGIBLE:
            continue
        fence = REWARD_OUTLIER if is_reward else FEATURE_OUTLIER
        recent[column, counts[column] % RECENT] = size
        counts[column] += 1
        count = counts[column]
        if count <= RECENT or count % RECENT == 0 or size > fence * usual[column]:
            estimate = _upper_quartile(recent[column], min(count, RECENT))
            if count == LEAST_VALUES and usual[column] > fence * estimate:
                mis_scaled[column] = moved = True
            usual[column] = estimate
            if not is_reward and not 1 / 16 <= estimate / units[column] <= 2:
                units[column] = 1.0 if 1 / 16 <= estimate <= 2 else 2 * estimate
                moved = True
        if size > fence * usual[column]:
            factor = min(factor, 0.0 if is_reward else usual[column] / size)
    return factor, moved
