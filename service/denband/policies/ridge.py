"""Online ridge regression: the model inside LinUCB and inside each of DenBand's experts."""

from copy import copy
from typing import Self

import numpy as np

from denband.compiled import compiled
from denband.policies.policy import Floats, State

# Rank-one updates let rounding build up in the inverse, so it is solved afresh this often.
REFRESH_EVERY = 4_096
# Keeps the matrix positive when the sums dwarf the penalty and features are collinear.
JITTER = 1e-12


class Ridge:
    """θ = A⁻¹b, with A = diag(penalty) + Σ x xᵀ and b = Σ r x."""

    def __init__(self, penalty: Floats) -> None:
        self.penalty = penalty.copy()
        self.gram = np.zeros((len(penalty), len(penalty)))
        self.moment = np.zeros(len(penalty))
        self.inverse = np.diag(1 / penalty)
        self.theta = np.zeros(len(penalty))
        self.count = self.updates = 0

    def learn(self, row: Floats, reward: float, sign: int = 1) -> float:
        """Add an observation, or with sign -1 take it back. Returns the leverage xᵀA⁻¹x that the row had before."""
        leverage: float = _learn(self.gram, self.moment, self.inverse, self.theta, row, reward, float(sign))
        self.count += sign
        self.updates += 1
        # Taking back nearly all that is known of a direction cancels most digits.
        if self.updates % REFRESH_EVERY == 0 or 1 + sign * leverage < 1e-4:
            self._solve()
        return leverage

    def penalise(self, penalty: Floats) -> None:
        self.penalty = penalty.copy()
        self._solve()

    def grow(self, penalty: Floats) -> None:
        """Append one column for each of these penalties."""
        old, extra = len(self.penalty), (0, len(penalty))
        self.penalty = np.append(self.penalty, penalty)
        self.gram, self.moment = np.pad(self.gram, extra), np.pad(self.moment, extra)
        self.inverse, self.theta = np.pad(self.inverse, extra), np.pad(self.theta, extra)
        self.inverse[old:, old:] = np.diag(1 / penalty)

    def reset(self, column: int, penalty: float, mean: float = 0.0, precision: float = 0.0) -> None:
        """Integrate a column's weight out, which leaves the others as they are, and start it anew."""
        shared = self.gram[column].copy()
        pivot = shared[column] + self.penalty[column]
        self.gram -= np.outer(shared, shared) / pivot
        self.moment -= shared * (self.moment[column] / pivot)
        self._clear(column, penalty, mean, precision)

    def remove(self, column: int, penalty: float, weight: float) -> None:
        """As if the column had been zero throughout, and `weight` times it had been taken off each reward."""
        shared = self.inverse[column].copy()
        self.inverse -= np.outer(shared, shared) / shared[column]
        self.moment -= weight * self.gram[column]
        self._clear(column, penalty, 0.0, 0.0)
        self.theta = self.inverse @ self.moment

    def _clear(self, column: int, penalty: float, mean: float, precision: float) -> None:
        for matrix in (self.gram, self.inverse):
            matrix[column] = matrix[:, column] = 0
        precision = max(precision, penalty)
        self.penalty[column], self.gram[column, column] = penalty, precision - penalty
        self.inverse[column, column] = 1 / precision
        self.moment[column], self.theta[column] = precision * mean, mean

    def _solve(self) -> None:
        self.inverse = regularised_inverse(self.gram, self.penalty)
        self.theta = self.inverse @ self.moment

    def state(self) -> State:
        return {name: copy(value) for name, value in vars(self).items()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        ridge = cls(np.ones(0))
        vars(ridge).update({name: copy(value) for name, value in state.items()})
        return ridge


def regularised_inverse(gram: Floats, penalty: Floats) -> Floats:
    """(gram + diag(penalty))⁻¹, exactly symmetric, and as accurate whatever the columns' scales."""
    diagonal = np.abs(gram.diagonal()) * (1 + JITTER) + penalty
    scales = np.outer(diagonal**-0.5, diagonal**-0.5)
    correlation = gram * scales
    np.fill_diagonal(correlation, 1)
    inverse = np.linalg.inv(correlation) * scales
    return np.asarray((inverse + inverse.T) / 2, order="C")


@compiled()
def _learn(
    gram: Floats, moment: Floats, inverse: Floats, theta: Floats, row: Floats, reward: float, sign: float
) -> float:
    width = len(row)
    gain = np.zeros(width)
    error, leverage = reward, 0.0
    for i in range(width):
        if row[i]:
            error -= row[i] * theta[i]
            moment[i] += sign * row[i] * reward
            for j in range(width):
                gain[j] += row[i] * inverse[i, j]
                gram[i, j] += sign * row[i] * row[j]
    for i in range(width):
        leverage += row[i] * gain[i]
    leverage = max(leverage, 0.0)
    shrink = sign / max(1 + sign * leverage, JITTER)
    for i in range(width):
        if gain[i]:
            theta[i] += gain[i] * shrink * error
            for j in range(width):
                inverse[i, j] -= gain[i] * gain[j] * shrink  # in this order, so that it stays symmetric
    return leverage


def leverages(rows: Floats, inverse: Floats) -> Floats:
    """xᵀ·inverse·x for each row, and for each matrix if there is a stack of them."""
    squares: Floats = np.vecdot(rows @ inverse, rows)
    return np.maximum(squares, 0)
