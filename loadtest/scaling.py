"""Compares the CPU that a pair costs at a usual size, and with ten times the log and ten times the groups.

Two services run side by side and are measured in turn, with pairs of one kind at one pace to the same busy groups.
The other groups lie idle. CPU is that of the worker and of Redis, learning included. The run fails if the large
service costs more than the limit allows.
"""

from collections.abc import Callable
from contextlib import closing
from itertools import count, islice
from statistics import median
from typing import Any

import click
import numpy as np

from denband import limits
from loadtest.options import runs_option, stores_option
from loadtest.servers.connection import Connection
from loadtest.servers.deployment import Deployment, deployed
from loadtest.servers.processes import eventually
from loadtest.throughput.driver import Meter
from loadtest.throughput.probes import schedule

PLACEMENT = "scaling"
GROWTH = 10
BUSY_GROUPS = 2
CANDIDATES = 10
FEATURES = 32
PAIRS_A_SECOND = 200
# The log is filled in entries of the size that live traffic at that pace makes.
DECISIONS_AN_ENTRY = 10


class Shop:
    """A service, and the traffic that it gets."""

    def __init__(self, deployment: Deployment) -> None:
        self._connection, self._meter = Connection(deployment.url, timeout=600), Meter(*deployment.process_ids())
        self._rng, self._new_groups = np.random.default_rng(0), count()
        vectors = self._rng.standard_normal((1_000, FEATURES)) / np.sqrt(FEATURES)
        self._rates = np.clip(0.1 + 0.04 * vectors @ self._rng.standard_normal(FEATURES), 0, 1)
        self._items = [{"id": arm, "features": vector} for arm, vector in enumerate(vectors.round(4).tolist())]

    def fill(self, logged: int, groups: int) -> None:
        for start in range(0, groups, limits.BATCH):
            self._add_history([f"idle-{group}" for group in range(start, min(start + limits.BATCH, groups))])
        for entry in range(max(logged // DECISIONS_AN_ENTRY, BUSY_GROUPS)):
            self._add_history([f"busy-{entry % BUSY_GROUPS}"] * DECISIONS_AN_ENTRY)
        self._await_learning()
        self._meter.await_idle()

    def busy_pair(self) -> None:
        self._pair(f"busy-{self._rng.integers(BUSY_GROUPS)}")

    def awaited_pair(self) -> None:
        self._pair(f"busy-{self._rng.integers(BUSY_GROUPS)}", "/feedback?wait=true")

    def first_pair(self) -> None:
        self._pair(f"new-{next(self._new_groups)}")

    def microseconds(self, pair: Callable[["Shop"], None], pairs: int) -> float:
        before = self._meter.seconds()
        for _ in islice(schedule(PAIRS_A_SECOND), pairs):
            pair(self)
        self._meter.await_idle()
        return (self._meter.seconds() - before) / pairs * 1e6

    def close(self) -> None:
        self._connection.close()

    def _pair(self, group: str, path: str = "/feedback") -> None:
        offered = [self._items[arm] for arm in self._rng.choice(len(self._items), CANDIDATES, replace=False)]
        answer = self._connection.recommend({"placement": PLACEMENT, "group": group, "candidates": offered})
        # The reward of a page that was not recorded may be refused.
        send = self._connection.call if answer["recorded"] else self._connection.send
        send("POST", path, {"decision_id": answer["decision_id"], "reward": self._click(int(answer["arm"]))})

    def _add_history(self, groups: list[str]) -> None:
        decisions = [self._past_decision(group) for group in groups]
        self._connection.call("POST", f"/placements/{PLACEMENT}/history", {"decisions": decisions})

    def _past_decision(self, group: str) -> dict[str, Any]:
        arm = self._rng.integers(len(self._items))
        return {"group": group, "candidates": [self._items[arm]], "rewards": [self._click(arm)]}

    def _click(self, arm: int) -> int:
        return int(self._rng.random() < self._rates[arm])

    def _await_learning(self) -> None:
        def nothing_waits() -> bool:
            return not any(
                self._connection.group(PLACEMENT, f"busy-{group}")["waiting"] for group in range(BUSY_GROUPS)
            )

        eventually(nothing_waits, 600, poll_seconds=0.25)


PAIRS = {"pair": Shop.busy_pair, "pair, with wait": Shop.awaited_pair, "pair in a new group": Shop.first_pair}


def measure(store: str, logged: int, groups: int, pairs: int, runs: int) -> dict[str, tuple[float, float]]:
    """For each kind of pair, the median microseconds at the usual size and at the large one."""
    with (
        deployed(store) as usual_service,
        deployed(store) as large_service,
        closing(Shop(usual_service)) as usual,
        closing(Shop(large_service)) as large,
    ):
        usual.fill(logged, groups)
        large.fill(GROWTH * logged, GROWTH * groups)
        costs = {}
        for name, pair in PAIRS.items():
            in_turn = [(usual.microseconds(pair, pairs), large.microseconds(pair, pairs)) for _ in range(runs)]
            costs[name] = median(cost for cost, _ in in_turn), median(cost for _, cost in in_turn)
        return costs


@click.command(help=__doc__, context_settings={"show_default": True})
@stores_option
@runs_option
@click.option("--logged", type=click.IntRange(1), default=18_000, help="The usual number of logged decisions.")
@click.option("--groups", type=click.IntRange(1, 9_000), default=5_000, help="The usual number of groups.")
@click.option("--pairs", type=click.IntRange(1), default=600, help="In each measurement.")
@click.option("--limit", type=click.FloatRange(0), default=1.2, help="Of the large service's cost over the usual.")
def main(stores: tuple[str, ...], runs: int, logged: int, groups: int, pairs: int, limit: float) -> None:
    click.echo(f"{'CPU µs':30}{'usual':>8}{'large':>8}{'ratio':>7}")
    missed = []
    for store in stores:
        for name, (usual, large) in measure(store, logged, groups, pairs, runs).items():
            click.echo(f"{store:8}{name:22}{usual:8,.0f}{large:8,.0f}{large / usual:7.2f}")
            if large > limit * usual:
                missed.append(f"{name} ({store})")
    if missed:
        raise click.ClickException(f"the cost grows with the size: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
