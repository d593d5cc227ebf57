"""Runs algorithms on scenarios: tuning on one set of seeds, and measuring on another."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
from rich.progress import Progress

from denband.errors import InvalidInputError
from denband.policies.policy import Floats, Parameters
from denband.simulation.environments import Source
from denband.simulation.players import regrets
from denband.simulation.registry import algorithm, search

T = TypeVar("T")
Tuning = dict[str, dict[str, Parameters]]  # by setting, then by algorithm

SHIPPED_TUNING = Path(__file__).with_name("tuning.json")
FIRST_TUNING_SEED = 1_000
# Tuning takes as many seeds as fit in this many rounds.
TUNING_ROUNDS = 4_000


@dataclass(frozen=True)
class Outcome:
    """One algorithm in one setting."""

    totals: Floats  # each seed's regret
    curve: Floats  # the mean cumulative regret, by round
    parameters: Parameters


@dataclass
class Lab:
    """The user's choices that apply to any experiment. Those left unset take the experiment's own default."""

    seeds: int | None = None
    first_seed: int = 0
    policies: Sequence[str] = ()
    tuning: Tuning = field(default_factory=lambda: read_tuning(SHIPPED_TUNING))
    progress: Progress | None = None

    def seed_range(self, default: int) -> range:
        return range(self.first_seed, self.first_seed + (self.seeds or default))

    def track(self, steps: Sequence[T], description: str) -> Iterable[T]:
        if self.progress is None:
            yield from steps
        else:
            task = self.progress.add_task(description)
            yield from self.progress.track(steps, task_id=task)
            self.progress.remove_task(task)

    def tuned(self, source: Source, name: str, given: Parameters) -> Parameters:
        """The best parameters on the tuning seeds, looked up if they are known, beside those that are given."""
        make, grid = algorithm(name)
        if not grid:
            return given
        known = self.tuning.setdefault(str(source), {})
        if name not in known:
            seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + max(1, TUNING_ROUNDS // source.rounds))
            scenarios = {seed: source.draw(seed) for seed in seeds}

            def loss(parameters: Parameters) -> float:
                runs = self.track(list(scenarios.items()), f"tuning {name}")
                return sum(regrets(make(each, seed, **parameters | given), each).sum() for seed, each in runs)

            known[name] = search(grid, loss)
        return known[name] | given

    def compare(
        self, source: Source, names: Sequence[str], parameters: Callable[[str], Parameters], seeds: int
    ) -> dict[str, Outcome]:
        """Play every algorithm on the same scenarios."""
        entries = {name: parameters(name) for name in self.policies or names}
        totals: dict[str, list[float]] = {name: [] for name in entries}
        curves = {name: np.zeros(source.rounds) for name in entries}
        for seed in self.track(self.seed_range(seeds), str(source)):
            scenario = source.draw(seed)
            for name, entry in entries.items():
                curve = regrets(algorithm(name).make(scenario, seed, **entry), scenario).cumsum()
                totals[name].append(curve[-1])
                curves[name] += curve
        return {name: Outcome(np.array(runs), curves[name] / len(runs), entries[name]) for name, runs in totals.items()}


def read_tuning(path: Path) -> Tuning:
    """Empty if there is no such file yet."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Tuning) if path.exists() else {}
    except (OSError, msgspec.DecodeError) as error:
        raise InvalidInputError("tuning", f"cannot read {path}: {error}") from error


def write_tuning(path: Path, tuning: Tuning) -> None:
    """One line for each algorithm, so that a change is easy to review."""
    settings = (
        f" {json.dumps(setting)}: {{\n"
        + ",\n".join(f"  {json.dumps(name)}: {json.dumps(parameters)}" for name, parameters in entries.items())
        + "\n }"
        for setting, entries in tuning.items()
    )
    path.write_text("{\n" + ",\n".join(settings) + "\n}\n")
