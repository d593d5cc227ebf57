"""The DenBand paper's two learners that are told when the taste changes."""

import numpy as np

from denband.errors import InvalidInputError
from denband.policies.ridge import Ridge
from denband.simulation.baselines.linear import LinearPlayer
from denband.simulation.environments import Indices, Scenario


class OracleRestart(LinearPlayer):
    """A new LinUCB for each period."""

    def __init__(self, scenario: Scenario, seed: int, alpha: float, ridge: float) -> None:
        super().__init__(scenario, seed, alpha, ridge)
        self.changes, self.learned = set(scenario.changes), 0
        self.models = [Ridge(self.penalty)]

    def choose(self, offer: Indices) -> int:
        return self.best(self.models[-1], offer)

    def learn(self, arm: int, reward: float) -> None:
        self.models[-1].learn(self.pool[arm], reward)
        self.learned += 1
        if self.learned in self.changes:
            self.models.append(Ridge(self.penalty))


class OracleReuse(OracleRestart):
    """Also told for which arms each earlier period's truth still holds. It scores an arm by the surest such model."""

    def __init__(self, scenario: Scenario, seed: int, alpha: float, ridge: float, tolerance: float) -> None:
        super().__init__(scenario, seed, alpha, ridge)
        if scenario.tastes is None:
            raise InvalidInputError("policy", "oracle-reuse needs a simulated taste that is constant between changes")
        self.tastes, self.tolerance = scenario.tastes, tolerance

    def choose(self, offer: Indices) -> int:
        rows = self.pool[offer]
        truths = self.tastes[: len(self.models)] @ rows.T
        means, widths = np.array([self.bounds(model, rows) for model in self.models]).swapaxes(0, 1)
        surest = np.where(abs(truths - truths[-1]) <= self.tolerance, widths, np.inf).argmin(axis=0)
        return int((means + widths)[surest, np.arange(len(rows))].argmax())
