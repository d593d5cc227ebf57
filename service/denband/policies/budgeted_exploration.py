"""Budgeted Exploration: Jia, Xie, Kallus and Frazier, "Smooth Non-stationary Bandits"."""

from collections.abc import Sequence
from math import sqrt
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from denband.compiled import compiled
from denband.limits import CANDIDATES, MAGNITUDE
from denband.policies.linear import NOISE_MEMORY
from denband.policies.magnitudes import Arrays, Magnitudes, observe
from denband.policies.parameters import Range, checked
from denband.policies.policy import Audit, ChangePoint, Expert, Floats, State

Keys = NDArray[np.int64]

RANGES = {
    "horizon": Range(1, MAGNITUDE, 100_000),
    "smoothness": Range(0.1, 100, 2),
    "epoch": Range(1, MAGNITUDE, whole=True),
    "budget": Range(0, MAGNITUDE),
    "noise": Range(1 / MAGNITUDE, MAGNITUDE),
    "baseline": Range(-MAGNITUDE, MAGNITUDE),
}
MOST_ARMS = CANDIDATES
STATIC = 0  # the key of a row of zeros
# The columns of an arm's tally, and the running totals. Both are arrays so that compiled code can update them.
PULLS, SUM, DROPPED = range(3)  # DROPPED: 0, or its pulls at the moment that it was dropped
ARMS, ROUND, SEEN, MEAN, VARIANCE = range(5)


class EliminationRanker(NamedTuple):
    """Arms that are still active, or not yet seen in this epoch, tie at `ceiling`. The rest score their mean."""

    keys: Keys  # sorted, and never empty
    means: Floats
    dropped: NDArray[np.bool_]
    unseen: float
    ceiling: float

    def score(self, rows: Floats) -> tuple[Floats, Floats]:
        keys = _keys(rows)
        slots = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        known = self.keys[slots] == keys
        means = np.where(known, self.means[slots], self.unseen)
        return means, np.where(known & self.dropped[slots], 0.0, self.ceiling - means)

    def state(self) -> State:
        return self._asdict()


class BudgetedExploration:
    """In each epoch of ΔT rewards, explore every arm until it has lost the budget B; then start afresh.

        ΔT = T^(2β/(2β+1)),    B = σ·T^(β/(2β+1))        for horizon T and smoothness β
        drop arm a when, for some arm b that is still active,    min(n_a, n_b)·(mean_b − mean_a) ≥ B

    With `baseline`, a row of zeros is the static arm, whose mean is known. With one other arm the rule is
    then the published one: play that arm until Σ (r − baseline) ≤ −B, and the static arm from there on.

    Departures: at β = 2 the authors' slides print B = T^(1/5), which is below the noise. The rule for k arms is
    ours, and takes turns by random ties. B is in units of the rewards' deviation σ. Epochs go on past T.
    """

    name: ClassVar[str] = "budgeted-exploration"
    contextual: ClassVar[bool] = False
    changes = 0
    change_points: Sequence[ChangePoint] = ()

    def __init__(self, width: int, /, **parameters: float) -> None:
        self.parameters = given = checked(self.name, RANGES, parameters)
        self.width, self.learned = width, 0
        root = given["horizon"] ** (given["smoothness"] / (2 * given["smoothness"] + 1))
        self.epoch = int(given.get("epoch", round(root**2)))
        self.budget = given.get("budget", sqrt(self.epoch))
        self._magnitudes = Magnitudes()
        self._totals = np.zeros(5)
        self._keys: Keys = np.zeros(0, np.int64)
        self._tallies = np.zeros((0, 3))

    def learn(self, rows: Floats, rewards: Floats, offsets: Floats | None = None) -> Floats:
        missing = min(int(self._totals[ARMS]) + len(rows), MOST_ARMS) - len(self._keys)
        if missing > 0:
            self._keys = np.pad(self._keys, (0, missing))
            self._tallies = np.pad(self._tallies, ((0, missing), (0, 0)))
        predictions: Floats = _learn(
            _keys(rows),
            rewards if offsets is None else rewards - offsets,
            self._keys,
            self._tallies,
            self._totals,
            self._magnitudes.arrays,
            self.epoch,
            self.budget,
            self.parameters.get("noise", np.nan),
            self.parameters.get("baseline", np.nan),
        )
        self.learned += len(rows)
        return predictions if offsets is None else predictions + offsets

    def score(self, rows: Floats) -> tuple[Floats, Floats]:
        return self.ranker().score(rows)

    def ranker(self) -> EliminationRanker:
        keys, tallies = self._table()
        means, dropped = tallies[:, SUM] / tallies[:, PULLS], tallies[:, DROPPED] > 0
        unseen = float(self._totals[MEAN])
        static = "baseline" in self.parameters
        if static or not len(keys):
            # No key is below the static arm's.
            keys, dropped = np.append(STATIC, keys), np.append(static, dropped)
            means = np.append(self.parameters.get("baseline", unseen), means)
        # So far above every mean that rounding in mean + width cannot break a tie.
        largest = max(float(np.abs(means).max()), abs(unseen))
        return EliminationRanker(keys.copy(), means, dropped, unseen, 2 * largest or 1.0)

    def explored(self, row: Floats) -> int:
        """How many of this epoch's rewards went into exploring the arm."""
        keys, tallies = self._table()
        tally = tallies[keys == _keys(row[None])[0]].sum(axis=0)
        return int(tally[DROPPED] or tally[PULLS])

    def grow(self, width: int) -> None:
        self.width = max(width, self.width)

    def reset(self, column: int, mean: float = 0.0, variance: float | None = None) -> None:
        """Rows now name other arms, so a new epoch begins."""
        self._totals[[ARMS, ROUND]] = 0

    def weights(self) -> tuple[Floats, Floats]:
        """Columns name arms, and carry no weight."""
        return np.zeros(self.width), np.full(self.width, self._totals[VARIANCE] or 1.0)

    def experts(self) -> list[Expert]:
        rounds = int(self._totals[ROUND])
        return [Expert(id=0, state="serving", weight=1.0, born_at=self.learned - rounds, learned=rounds)]

    def audit(self, row: Floats) -> list[Audit]:
        return [Audit(expert=0, weight=1.0, mean=float(self.score(row[None])[0][0]), error=0.0)]

    def affected(self, row: Floats) -> bool:
        return False

    def state(self) -> State:
        keys, tallies = self._table()
        return {
            "parameters": dict(self.parameters),
            "width": self.width,
            "learned": self.learned,
            "magnitudes": self._magnitudes.state(),
            "totals": self._totals.copy(),
            "keys": keys.copy(),
            "tallies": tallies.copy(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        policy = cls(state["width"], **state["parameters"])
        policy.learned, policy._magnitudes = state["learned"], Magnitudes.from_state(state["magnitudes"])
        policy._totals, policy._keys, policy._tallies = (state[name].copy() for name in ("totals", "keys", "tallies"))
        return policy

    @staticmethod
    def ranker_from_state(state: State) -> EliminationRanker:
        return EliminationRanker(**state)

    def _table(self) -> tuple[Keys, Floats]:
        arms = int(self._totals[ARMS])
        return self._keys[:arms], self._tallies[:arms]


def _keys(rows: Floats) -> Keys:
    keys: Keys = _hash(np.ascontiguousarray(rows).view(np.uint64))
    return keys


@compiled()
def _hash(bits: NDArray[np.uint64]) -> Keys:
    """Zeros are skipped, so that an arm keeps its key when columns are appended."""
    keys = np.zeros(len(bits), np.int64)
    for row in range(len(bits)):
        key = np.uint64(0)
        for column in range(bits.shape[1]):
            if bits[row, column] << np.uint64(1):
                for word in (np.uint64(column + 1), bits[row, column]):
                    key = (key ^ word) * np.uint64(0x9E3779B97F4A7C15)
                    key ^= key >> np.uint64(32)
        keys[row] = key >> np.uint64(1)
    return keys


@compiled()
def _learn(
    pulled: Keys,
    rewards: Floats,
    keys: Keys,
    tallies: Floats,
    totals: Floats,
    magnitudes: Arrays,
    epoch: int,
    budget: float,
    noise: float,
    baseline: float,
) -> Floats:
    """`noise` and `baseline` are NaN when they were not given."""
    predictions, no_features = np.zeros(len(pulled)), np.zeros(0)
    extents, recent, counts, usual, units, mis_scaled = magnitudes
    arms = int(totals[ARMS])
    for index in range(len(pulled)):
        key, reward = pulled[index], rewards[index]
        slot = _search(keys, arms, key)
        known = slot < arms and keys[slot] == key
        predictions[index] = tallies[slot, SUM] / tallies[slot, PULLS] if known else totals[MEAN]
        totals[ROUND] += 1
        if key == STATIC and not np.isnan(baseline):
            predictions[index] = baseline
        elif observe(no_features, reward, extents, recent, counts, usual, units, mis_scaled)[0]:
            if not known:
                _insert(keys, tallies, arms, slot, key)
                arms += 1
            tallies[slot, PULLS] += 1
            tallies[slot, SUM] += reward
            _update_moments(totals, reward)
            limit = budget * (sqrt(totals[VARIANCE]) if np.isnan(noise) else noise)
            if not tallies[slot, DROPPED] and (limit > 0 or budget == 0):
                _eliminate(tallies, arms, slot, limit, baseline)
        if mis_scaled[0]:
            mis_scaled[0] = False
            totals[SEEN] = totals[MEAN] = totals[VARIANCE] = arms = 0
        if totals[ROUND] == epoch or arms == MOST_ARMS:
            totals[ROUND] = arms = 0
    totals[ARMS] = arms
    return predictions


@compiled(inline="always")
def _search(keys: Keys, arms: int, key: int) -> int:
    """Where the key is, or belongs, among the first `arms` keys, which are sorted."""
    low, high = 0, arms
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@compiled(inline="always")
def _update_moments(totals: Floats, reward: float) -> None:
    totals[SEEN] = min(totals[SEEN] + 1, NOISE_MEMORY)
    deviation = reward - totals[MEAN]
    totals[MEAN] += deviation / totals[SEEN]
    totals[VARIANCE] += (deviation * (reward - totals[MEAN]) - totals[VARIANCE]) / totals[SEEN]


@compiled()
def _insert(keys: Keys, tallies: Floats, arms: int, slot: int, key: int) -> None:
    for later in range(arms, slot - 1, -1):
        keys[later] = keys[later - 1] if later > slot else key
        for field in range(3):
            tallies[later, field] = tallies[later - 1, field] if later > slot else 0


@compiled()
def _eliminate(tallies: Floats, arms: int, arm: int, limit: float, baseline: float) -> None:
    """Only this arm's tally has changed, so only its pairs need a look."""
    pulls, total = tallies[arm, PULLS], tallies[arm, SUM]
    if pulls * baseline - total >= limit:
        tallies[arm, DROPPED] = pulls
    for other in range(arms):
        if other != arm and not tallies[other, DROPPED] and not tallies[arm, DROPPED]:
            lead = min(pulls, tallies[other, PULLS]) * (total / pulls - tallies[other, SUM] / tallies[other, PULLS])
            if abs(lead) >= limit:
                loser = other if lead > 0 else arm
                tallies[loser, DROPPED] = tallies[loser, PULLS]
