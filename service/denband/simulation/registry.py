"""Every algorithm by name, with the grid over which it is tuned."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from denband.errors import InvalidInputError
from denband.extras import require_extra
from denband.policies.policy import Parameters
from denband.policies.registry import POLICY_NAMES
from denband.simulation.baselines.adts import AdaptiveThompson
from denband.simulation.baselines.context_free import MetaBandit, WindowedMeanShift
from denband.simulation.baselines.dlinucb import DLinUCB
from denband.simulation.baselines.linear import DiscountedLinUCB
from denband.simulation.baselines.oracles import OracleRestart, OracleReuse
from denband.simulation.baselines.vowpal_wabbit import VowpalWabbit
from denband.simulation.players import Player, ServedPolicy, UniformRandom

Grid = dict[str, Sequence[float]]


class Algorithm(NamedTuple):
    make: Callable[..., Player]
    # Tuning starts from the first value of each parameter.
    grid: Grid


_LINEAR: Grid = {"alpha": (0.3, 0.01, 0.03, 0.1, 1, 3), "ridge": (0.1, 0.01, 1, 10)}
_CONTEXT_FREE: Grid = {"alpha": (0.03, 0.003, 0.3), "window": (50, 20, 200), "threshold": (0.5, 0.2, 1, 3)}
_PUBLISHED: Grid = {"confidence": (4, 1, 2, 3), "ridge": (0.1, 0.01, 1), "tolerance": (0, 0.1)}
_POLICY_GRIDS: dict[str, Grid] = {
    "denband-lcb": _PUBLISHED,
    "denband-avg": _PUBLISHED,
    "linucb": {"exploration": (1, 0, 3, 10), "ridge": (0.1, 0.01, 1, 10)},
}

ALGORITHMS = {
    name: Algorithm(partial(ServedPolicy, policy=name), _POLICY_GRIDS.get(name, {})) for name in POLICY_NAMES
} | {
    "dlinucb": Algorithm(DLinUCB, _LINEAR | {"window": (20, 3, 5, 10, 50, 200), "slack": (2, 0.5, 1, 3)}),
    "adts": Algorithm(AdaptiveThompson, _LINEAR | {"window": (20, 5, 10, 50, 100), "interval": (5, 2, 10, 25)}),
    "wmducb1": Algorithm(WindowedMeanShift, _CONTEXT_FREE),
    "meta-bandit": Algorithm(MetaBandit, _CONTEXT_FREE),
    "oracle-restart": Algorithm(OracleRestart, _LINEAR),
    "oracle-reuse": Algorithm(OracleReuse, _LINEAR | {"tolerance": (0.05, 0.02, 0.1, 0.2)}),
    "discounted-linucb": Algorithm(
        DiscountedLinUCB, {"memory": (100, 5, 10, 20, 50, 300, 1e3, 3e3, 1e4, 1e9)} | _LINEAR
    ),
    "vowpal-wabbit": Algorithm(
        VowpalWabbit,
        {"rate": (0.5, 0.002, 0.01, 0.1, 2, 10), "decay": (0, 0.5), "gamma": (1000, 0, 100, 10_000, 100_000)},
    ),
    "random": Algorithm(UniformRandom, {}),
}


def algorithm(name: str) -> Algorithm:
    if name not in ALGORITHMS:
        raise InvalidInputError("policy", f"{name!r} is not one of {', '.join(ALGORITHMS)}")
    if name == "vowpal-wabbit":
        require_extra("peers", "comparing with Vowpal Wabbit")
    return ALGORITHMS[name]


def search(grid: Grid, loss: Callable[[Parameters], float]) -> Parameters:
    """Improve one parameter at a time, until no single change in the grid helps."""
    losses: dict[tuple[float, ...], float] = {}

    def remembered(parameters: Parameters) -> float:
        if (key := tuple(parameters.values())) not in losses:
            losses[key] = loss(parameters)
        return losses[key]

    best, previous = {name: values[0] for name, values in grid.items()}, None
    while best != previous:
        previous = best
        for name, values in grid.items():
            best = min([best] + [best | {name: value} for value in values], key=remembered)
    return best
