"""LinUCB, for tastes that do not change."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from denband.policies.linear import LinearPolicy
from denband.policies.policy import Audit, ChangePoint, Expert, Floats, State
from denband.policies.ridge import Ridge, leverages


class LinUCBRanker(NamedTuple):
    theta: Floats
    inverse: Floats
    alpha: float

    def score(self, rows: Floats) -> tuple[Floats, Floats]:
        return rows @ self.theta, self.alpha * np.sqrt(leverages(rows, self.inverse))

    def state(self) -> State:
        return self._asdict()


class LinUCB(LinearPolicy):
    """Li, Chu, Langford and Schapire, "A Contextual-Bandit Approach to Personalized News Article Recommendation".

        score(x) = xᵀθ + α·√(xᵀA⁻¹x),    A = λI + Σ x xᵀ,    θ = A⁻¹ Σ r x

    One θ serves all arms. The paper leaves α to the user; here α = exploration·σ + √λ·(usual size of a
    reward), which follows the rewards' scale and makes an untried arm look as good as a usual reward.
    """

    name: ClassVar[str] = "linucb"
    changes = 0
    change_points: Sequence[ChangePoint] = ()

    def score(self, rows: Floats) -> tuple[Floats, Floats]:
        return LinUCBRanker(self._model.theta, self._model.inverse, self._radius()).score(rows)

    def ranker(self) -> LinUCBRanker:
        return LinUCBRanker(self._model.theta.copy(), self._model.inverse.copy(), self._radius())

    def weights(self) -> tuple[Floats, Floats]:
        return self._model.theta.copy(), self.noise**2 * self._model.inverse.diagonal()

    def experts(self) -> list[Expert]:
        return [Expert(id=0, state="serving", weight=1.0, born_at=0, learned=self._model.count)]

    def audit(self, row: Floats) -> list[Audit]:
        return [Audit(expert=0, weight=1.0, mean=self._predict(row), error=0.0)]

    def affected(self, row: Floats) -> bool:
        return False

    def state(self) -> State:
        return super().state() | {"model": self._model.state()}

    @staticmethod
    def ranker_from_state(state: State) -> LinUCBRanker:
        return LinUCBRanker(**state)

    def _start(self) -> None:
        super()._start()
        self._model = Ridge(self._penalty())

    def _models(self) -> list[Ridge]:
        return [self._model]

    def _predict(self, row: Floats) -> float:
        return float(row.dot(self._model.theta))

    def _learn(self, row: Floats, reward: float, offset: float) -> None:
        error = reward - offset - self._predict(row)
        self._observe_error(error, self._model.learn(row, reward - offset))

    def _reset(self, column: int, mean: float, precision: float) -> None:
        self._model.reset(column, self._penalty()[column], mean, precision)

    def _restore(self, state: State) -> None:
        self._model = Ridge.from_state(state["model"])
