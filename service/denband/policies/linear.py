"""What LinUCB and published DenBand share: their defences against awkward data, and the noise level."""

from abc import ABC, abstractmethod
from math import sqrt
from typing import ClassVar, Self

import numpy as np

from denband.limits import MAGNITUDE
from denband.policies.magnitudes import Magnitudes
from denband.policies.parameters import Range, checked
from denband.policies.policy import Floats, State
from denband.policies.ridge import Ridge

RANGES = {"noise": Range(1 / MAGNITUDE, MAGNITUDE), "ridge": Range(1e-6, 1e6, 0.1), "exploration": Range(0, 100, 1)}
NOISE_MEMORY = 2_000


class LinearPolicy(ABC):
    """A policy made of ridge regressions.

    Each column is penalised in its own unit, so a feature's scale does not matter. An outlier is not learned.
    """

    name: ClassVar[str]
    contextual: ClassVar[bool] = True
    ranges: ClassVar[dict[str, Range]] = RANGES
    _variance: float
    _errors: float

    def __init__(self, width: int, /, **parameters: float) -> None:
        self.parameters = checked(self.name, self.ranges, parameters)
        self.learned = 0
        self._magnitudes = Magnitudes()
        self._magnitudes.grow(width)
        self._start()

    @property
    def width(self) -> int:
        return len(self._magnitudes.units)

    @property
    def noise(self) -> float:
        """σ as given, or else as estimated from the errors of prediction."""
        return self.parameters.get("noise") or self._estimated_noise()

    def learn(self, rows: Floats, rewards: Floats, offsets: Floats | None = None) -> Floats:
        predictions = np.empty(len(rows))
        for index, reward in enumerate(rewards.tolist()):
            row, offset = rows[index], 0.0 if offsets is None else float(offsets[index])
            predictions[index] = self._predict(row) + offset
            self.learned += 1
            believed, moved = self._magnitudes.observe(row, reward)
            if moved:
                self._follow_units()
            if believed:
                self._learn(row, reward, offset)
        return predictions

    def grow(self, width: int) -> None:
        if (old := self.width) < width:
            self._magnitudes.grow(width)
            for model in self._models():
                model.grow(self._penalty()[old:])

    def reset(self, column: int, mean: float = 0.0, variance: float | None = None) -> None:
        self._magnitudes.reset(column)
        precision = 0.0 if variance is None else 1 / max(variance / self.noise**2, 1e-9)
        self._reset(column, mean, precision)

    def state(self) -> State:
        return {
            "parameters": dict(self.parameters),
            "learned": self.learned,
            "magnitudes": self._magnitudes.state(),
            "variance": self._variance,
            "errors": self._errors,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        policy = cls(0, **state["parameters"])
        policy.learned, policy._variance, policy._errors = state["learned"], state["variance"], state["errors"]
        policy._magnitudes = Magnitudes.from_state(state["magnitudes"])
        policy._restore(state)
        return policy

    def _penalty(self) -> Floats:
        return self.parameters["ridge"] * self._magnitudes.units**2

    def _estimated_noise(self) -> float:
        scale = self._magnitudes.reward
        return max(sqrt(self._variance), 1e-3 * scale) if self._errors else scale / 2

    def _radius(self) -> float:
        """α: a row's confidence width is α·√(xᵀA⁻¹x). One term is for the noise, and one for the ridge's bias."""
        return self.parameters["exploration"] * self.noise + sqrt(self.parameters["ridge"]) * self._magnitudes.reward

    def _observe_error(self, error: float, leverage: float) -> None:
        """Update the noise estimate. An error counts less, the more of it the model's ignorance explains."""
        weight = 1 / (1 + leverage)
        self._errors = min(self._errors + weight, NOISE_MEMORY)
        self._variance += (error * error * weight - self._variance) * weight / self._errors

    def _follow_units(self) -> None:
        for column in self._magnitudes.take_mis_scaled():
            if column == self.width:
                self._start()
            else:
                self._reset(column, 0.0, 0.0)
        for model in self._models():
            model.penalise(self._penalty())

    def _start(self) -> None:
        """Forget all that the rewards have taught."""
        self._variance = self._errors = 0.0

    @abstractmethod
    def _models(self) -> list[Ridge]: ...

    @abstractmethod
    def _predict(self, row: Floats) -> float: ...

    @abstractmethod
    def _learn(self, row: Floats, reward: float, offset: float) -> None: ...

    @abstractmethod
    def _reset(self, column: int, mean: float, precision: float) -> None: ...

    @abstractmethod
    def _restore(self, state: State) -> None: ...
