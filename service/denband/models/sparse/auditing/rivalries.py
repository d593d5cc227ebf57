"""How the watched weights bear on the order of arms.

Only differences within a *rivalry* rank arms: the weights of one field that have the same partner. A taste may have
been learned by an arm factor's own effect or by its crosses, so weights are compared as *effects*, which are the same
either way.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from denband.models.sparse.layout import NONE, Beliefs, Ensemble
from denband.policies.policy import Floats


class Tastes(NamedTuple):
    """The watched weights at one moment, by row."""

    weights: Floats
    variances: Floats
    # An own effect takes up the mean of its crosses, and a cross keeps only how its audience differs.
    effects: Floats
    # A cross's effect plus its own effect's, which together rank that arm factor for the audience.
    standings: Floats


class Rivalries:
    def __init__(self, beliefs: Beliefs, ensemble: Ensemble) -> None:
        watched, crosses = ensemble.watched, beliefs.crosses.records
        entries, self._signal = watched["entry"], float(beliefs.totals["link"]["signal"][0])
        # Each row's field and rivalry, counted from 0.
        self.fields = _numbered(crosses["field"][entries])
        self.numbers = _numbered(self.fields << 32 | watched["partner"])

        owners = ensemble.weights["owner"][entries]
        is_for_audience = (owners != NONE) & (owners != entries) & (watched["presence"] > 0)
        # The row of each cross's own effect, and the share of that factor's pages that have the cross.
        self.owners = np.where(is_for_audience, ensemble.weights["watch"][owners], NONE)
        self.is_cross = self.owners != NONE
        shares = watched["presence"] * crosses["heat"][entries] / (crosses["heat"][owners] + 1e-9)
        self._shares = self.is_cross * np.minimum(shares, 1)
        self._siblings = _numbered(self.fields << 32 | self.owners + 1)

    def tastes(self, weights: Floats, variances: Floats) -> Tastes:
        weights = weights.astype(np.float64)
        effects = weights + self.taken_up(weights) - _totals(self._siblings, self._shares * weights)
        return Tastes(weights, variances, effects, effects + np.append(effects, 0)[self.owners])

    def taken_up(self, weights: Floats) -> Floats:
        """For each own effect, the mean of its crosses."""
        return np.bincount(self.owners + 1, self._shares * weights, len(weights) + 1)[1:].astype(np.float64)

    def totals(self, values: Floats) -> Floats:
        """For each row, the sum over its rivalry."""
        return _totals(self.numbers, values)

    def are_highest(self, values: Floats) -> NDArray[np.bool_]:
        """In their rivalries."""
        highest = np.full(len(values), -np.inf)
        np.maximum.at(highest, self.numbers, values)
        return np.asarray(values == highest[self.numbers])

    def field_totals(self, values: Floats) -> Floats:
        return _totals(self.fields, values)

    def total_trust(self, trust: Floats) -> Floats:
        """A little is put in the rivals' sharing nothing."""
        return self.totals(trust) + 1 / self._signal

    def centred(self, values: Floats, trust: Floats) -> Floats:
        """Without what the rivals share, which the level may have taken up."""
        return values - self.totals(trust * values) / self.total_trust(trust)


def _totals(labels: NDArray[np.int64], values: Floats) -> Floats:
    return np.bincount(labels, values)[labels].astype(np.float64)


def _numbered(labels: NDArray[np.integer]) -> NDArray[np.int64]:
    return np.unique(labels, return_inverse=True)[1].astype(np.int64)
