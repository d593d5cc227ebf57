"""Compares the CPU that a pair costs at a usual size, and with ten times the log and ten times the groups.

Two services run side by side, and get pairs of one kind alternately, so that the machine's changing speed is the same
for both. The pairs go to one busy group, or each to a new one. The other groups lie idle. Where only clicks are sent,
ten times as many decisions wait. CPU is that of the worker and of Redis, learning included. The run fails if the large
service costs more than the limit allows.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, cycle, islice

import click
import numpy as np

from loadtest.options import run_program, runs_option, stores_option
from loadtest.servers.connection import Connection, encoded
from loadtest.servers.deployment import Deployment, deployed
from loadtest.throughput.driver import Meter
from loadtest.throughput.probes import schedule

PLACEMENT = "scaling"
GROWTH = 10
CANDIDATES = 10
FEATURES = 32
PAIRS_A_SECOND = 200
# The log is filled in entries of the size that live traffic at that pace makes.
DECISIONS_AN_ENTRY = 20
FILLING_CONNECTIONS = 8
TIMEOUT_SECONDS = 600


class Shop:
    """A service, and the traffic that it gets."""

    def __init__(self, deployment: Deployment) -> None:
        self._url, self.meter = deployment.url, Meter(*deployment.process_ids())
        self._connection = Connection(self._url, TIMEOUT_SECONDS)
        self._rng, self._new_groups = np.random.default_rng(0), count()
        vectors = self._rng.standard_normal((1_000, FEATURES)) / np.sqrt(FEATURES)
        self._rates = np.clip(0.1 + 0.04 * vectors @ self._rng.standard_normal(FEATURES), 0, 1)
        self._items = [{"id": arm, "features": vector} for arm, vector in enumerate(vectors.round(4).tolist())]

    def fill(self, decisions: int, groups: int) -> None:
        """One group logs this many decisions, and in another as many wait for their window to end."""
        self._connection.call("PATCH", f"/placements/{PLACEMENT}", {"reward_window_seconds": 86_400})
        history, idle = f"/placements/{PLACEMENT}/history", [f"idle-{group}" for group in range(groups)]
        self._post_all(history, [self._history(idle[start : start + 100]) for start in range(0, groups, 100)])
        entries = range(0, decisions, DECISIONS_AN_ENTRY)
        self._post_all(history, [self._history(["outcomes"] * DECISIONS_AN_ENTRY) for _ in entries])
        unanswered = {"placement": PLACEMENT, "group": "clicks", "candidates": self._items[:1]}
        self._post_all("/recommend", [encoded(unanswered)] * decisions)
        self.meter.await_idle()

    def pair(self) -> None:
        self._visit("outcomes")

    def awaited_pair(self) -> None:
        self._visit("outcomes", "/feedback?wait=true")

    def first_pair(self) -> None:
        self._visit(f"new-{next(self._new_groups)}")

    def page_or_click(self) -> None:
        self._visit("clicks", only_clicks=True)

    def close(self) -> None:
        """The next call connects again."""
        self._connection.close()

    def _visit(self, group: str, path: str = "/feedback", only_clicks: bool = False) -> None:
        offered = [self._items[arm] for arm in self._rng.choice(len(self._items), CANDIDATES, replace=False)]
        answer = self._connection.recommend({"placement": PLACEMENT, "group": group, "candidates": offered})
        reward = self._click(int(answer["arm"]))
        # The reward of a page that was not recorded may be refused.
        send = self._connection.call if answer["recorded"] else self._connection.send
        if reward or not only_clicks:
            send("POST", path, {"decision_id": answer["decision_id"], "reward": reward})

    def _history(self, groups: list[str]) -> bytes:
        arms = self._rng.integers(len(self._items), size=len(groups))
        decisions = [
            {"group": group, "candidates": [self._items[arm]], "rewards": [self._click(arm)]}
            for group, arm in zip(groups, arms, strict=True)
        ]
        return encoded({"decisions": decisions})

    def _click(self, arm: int) -> int:
        return int(self._rng.random() < self._rates[arm])

    def _post_all(self, path: str, bodies: list[bytes]) -> None:
        def post_share(first: int) -> None:
            with Connection(self._url, TIMEOUT_SECONDS) as connection:
                for body in bodies[first::FILLING_CONNECTIONS]:
                    connection.call("POST", path, body)

        with ThreadPoolExecutor(FILLING_CONNECTIONS) as pool:
            list(pool.map(post_share, range(FILLING_CONNECTIONS)))


PAIRS = {
    "pair": Shop.pair,
    "pair, with wait": Shop.awaited_pair,
    "pair in a new group": Shop.first_pair,
    "page, only clicks": Shop.page_or_click,
}


def microseconds(usual: Shop, large: Shop, visit: Callable[[Shop], None], visits: int) -> tuple[float, float]:
    """The CPU that a visit costs each of the two."""
    before = {shop: shop.meter.seconds() for shop in (usual, large)}
    for shop in before:
        # The service may have closed a connection that lay idle.
        shop.close()
    orders = cycle([(usual, large), (large, usual)])
    for _ in islice(schedule(PAIRS_A_SECOND), visits):
        for shop in next(orders):
            visit(shop)
    for shop in before:
        shop.meter.await_idle()
    usual_cost, large_cost = ((shop.meter.seconds() - began) / visits * 1e6 for shop, began in before.items())
    return usual_cost, large_cost


def measure(store: str, logged: int, groups: int, pairs: int, runs: int) -> dict[str, tuple[float, float]]:
    """For each kind of pair, the microseconds at the usual size and at the large one, in the run of median ratio."""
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
            measured = [microseconds(usual, large, pair, pairs) for _ in range(runs)]
            costs[name] = sorted(measured, key=lambda run: run[1] / run[0])[runs // 2]
        return costs


@click.command(help=__doc__)
@stores_option
@runs_option
@click.option(
    "--logged",
    type=click.IntRange(1),
    default=18_000,
    help="The usual number of logged decisions, and of waiting ones.",
)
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
    run_program(main)
