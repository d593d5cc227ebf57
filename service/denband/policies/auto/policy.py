"""The `Policy` face of the ensemble."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from denband.errors import InvalidInputError
from denband.policies.auto import inspection, storage
from denband.policies.auto.announcing.levels import is_worth_announcing
from denband.policies.auto.announcing.review import review
from denband.policies.auto.layout import OFF, SLOTS, WARM_UP, allocate, resized
from denband.policies.auto.learning import NEEDS_REVIEW, NEEDS_ROWS, OK, learn_rows, reset_column
from denband.policies.auto.ranking.ranker import AutoRanker, pack, packed_size
from denband.policies.levels import LevelShift, awaits_return
from denband.policies.policy import MOST_CHANGE_POINTS, Audit, ChangePoint, Expert, Floats, Ranker, State

_NO_OFFSETS = np.empty(0)


class DenBandAuto:
    """DenBand with nothing to tune. The paper is Wu, Wang, Li and Wang, "Dynamic Ensemble of Contextual Bandits to
    Satisfy Users' Changing Interests" (2019).

    Each hypothesis is a Kalman filter N(m, P) on θ in E[r] = zᵀθ, with a posterior weight w. Some are the serving
    expert under different drifts, some are its auditor's change points, and the rest are retired experts.

        learn:    w ← w · p(r | z, m, P), normalised; then a Kalman step, except for retired experts
        mix:      m̄ = Σ w m,    P̄ = Σ w (P + (m − m̄)(m − m̄)ᵀ),    over the admissible set, where w > 0.003
        score:    zᵀm̄ + b·√ln(e + κb²),    b = α·√(zᵀP̄z),    where κ is 0 for dense rows

    Departures: the auditor is a posterior over change points, and not a regression on a window of errors. Posterior
    weight decides what is admissible, and not a bound made of σ and Δ_L. The serving expert learns every reward that
    is no outlier. A successor keeps what it has learned since the change, and choosing creates nothing. Retired experts
    are still audited, and their number is bounded. Arms are ranked by the mixture, and tastes may drift. All rewards
    may move together, smoothly or at once, and only a new order of arms is a change.
    """

    name: ClassVar[str] = "denband-auto"
    contextual: ClassVar[bool] = True

    def __init__(self, width: int, /, **parameters: float) -> None:
        if parameters:
            raise InvalidInputError(f"parameters.{next(iter(parameters))}", f"{self.name} takes no parameters")
        self._ensemble = allocate(width + 1, 1, 4)
        self._change_points: list[ChangePoint] = []
        self._level_shifts: tuple[LevelShift, ...] = ()
        self._ranker: AutoRanker | None = None

    @property
    def width(self) -> int:
        return len(self._ensemble.columns) - 1

    @property
    def learned(self) -> int:
        return int(self._ensemble.totals["learned"][0])

    @property
    def changes(self) -> int:
        return int(self._ensemble.totals["changes"][0])

    @property
    def change_points(self) -> Sequence[ChangePoint]:
        return tuple(self._change_points)

    @property
    def level_shifts(self) -> Sequence[LevelShift]:
        return self._level_shifts

    @property
    def level_is_off(self) -> bool:
        return awaits_return(self._level_shifts) and bool(self._ensemble.totals["level_state"][0] == OFF)

    @property
    def nbytes(self) -> int:
        """The memory that the ensemble's arrays take."""
        return sum(array.nbytes for array in self._ensemble)

    def learn(self, rows: Floats, rewards: Floats, offsets: Floats | None = None) -> Floats:
        count = len(rewards)
        if rows.shape != (count, self.width) or (offsets is not None and len(offsets) != count):
            raise ValueError(f"{count} rewards need as many offsets, and rows of {self.width} columns")
        if offsets is None:
            offsets = _NO_OFFSETS
        self._ranker = None
        predictions, done = np.empty(count), 0
        while True:
            ensemble = self._ensemble
            done, status = learn_rows(ensemble, rows, rewards, offsets, predictions, done)
            if status == OK:
                return predictions
            if status == NEEDS_REVIEW:
                self._review()
            elif status == NEEDS_ROWS:
                warm_up_rows = min(2 * len(ensemble.warm_up) or 4, WARM_UP)
                self._ensemble = resized(ensemble, len(ensemble.columns), len(ensemble.hypotheses), warm_up_rows)
            else:
                self._ensemble = resized(ensemble, len(ensemble.columns), SLOTS, 0)

    def score(self, rows: Floats) -> tuple[Floats, Floats]:
        return self.ranker().score(rows)

    def ranker(self) -> Ranker:
        if self._ranker is None:
            columns = len(self._ensemble.columns)
            packed = np.zeros(packed_size(columns))
            pack(self._ensemble, packed)
            self._ranker = AutoRanker(packed, columns - 1)
        return self._ranker

    def grow(self, width: int) -> None:
        if width > self.width:
            ensemble = self._ensemble
            self._ensemble = resized(ensemble, width + 1, len(ensemble.hypotheses), len(ensemble.warm_up))
            self._ranker = None

    def reset(self, column: int, mean: float = 0.0, variance: float | None = None) -> None:
        if not 0 <= column < self.width:
            raise IndexError(f"column {column} is outside a width of {self.width}")
        reset_column(self._ensemble, column + 1, float(mean), 0.0 if variance is None else max(float(variance), 1e-60))
        self._ranker = None

    def weights(self) -> tuple[Floats, Floats]:
        return inspection.weights(self._ensemble)

    def experts(self) -> list[Expert]:
        return inspection.experts(self._ensemble)

    def audit(self, row: Floats) -> list[Audit]:
        return inspection.audit(self._ensemble, row)

    def affected(self, row: Floats) -> bool:
        return inspection.affected(self._ensemble, row)

    def state(self) -> State:
        return storage.dump(self._ensemble, self._change_points, self._level_shifts)

    @classmethod
    def from_state(cls, state: State) -> Self:
        policy = cls(0)
        policy._ensemble, policy._change_points, policy._level_shifts = storage.load(state)
        return policy

    @staticmethod
    def ranker_from_state(state: State) -> Ranker:
        return AutoRanker.from_state(state)

    def _review(self) -> None:
        found = review(self._ensemble)
        if isinstance(found, LevelShift):
            if is_worth_announcing(found, self._level_shifts, self._ensemble.totals[0]):
                self._level_shifts = (*self._level_shifts, found)[-MOST_CHANGE_POINTS:]
        elif found:
            self._change_points = [*self._change_points, found][-MOST_CHANGE_POINTS:]
