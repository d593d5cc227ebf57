"""Times each route, client call and command on a small and a large service, on Redis.

Small is 10 candidates × 10 features, 10 groups, a log of 1,000 rewards and batches of 10. Large is 500 × 64, 10,000
groups in shadow, a log of 100,000 and batches of 10,000.
"""

import asyncio
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
from rich.console import Console
from rich.table import Table

from denband import AsyncClient, Client
from loadtest.options import run_program, runs_option
from loadtest.servers.processes import RedisServer, Replica, eventually

PLACEMENT = "timings"


@dataclass(frozen=True)
class Size:
    candidates: int
    features: int
    groups: int
    # Rewards in one group's log, and items or rewards in one call.
    logged: int
    batch: int


SIZES = {"small": Size(10, 10, 10, 1_000, 10), "large": Size(500, 64, 10_000, 100_000, 10_000)}


def median_milliseconds(
    runs: int, call: Callable[..., object], prepare: Callable[[], tuple[Any, ...]] = tuple
) -> float:
    times = []
    for _ in range(runs):
        arguments = prepare()
        began = time.perf_counter()
        call(*arguments)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


class Bench:
    """A service that has been filled to a size."""

    def __init__(self, size: Size, client: Client, url: str, runs: int) -> None:
        self.size, self.client, self.url = size, client, url
        self._timed = partial(median_milliseconds, runs)
        self._rng = np.random.default_rng(0)
        self._names = (f"fresh-{number}" for number in count())
        self.candidates = [{"id": arm, "features": self._features()} for arm in range(size.candidates)]
        for _ in range(size.logged // size.batch):
            client.add_history(PLACEMENT, self._history("default"))
        for group in range(size.groups - 1):
            logged = {"arm": "a", "probability": 0.5}
            answer = client.recommend(["a", "b"], placement=PLACEMENT, group=f"group-{group}", logged=logged)
            client.feedback(answer.decision_id, group % 2)
        self._await_learning()

    def routes(self) -> dict[str, float]:
        client, timed = self.client, self._timed
        items = {f"item-{number}": self._features() for number in range(self.size.batch)}
        times = {
            "client.recommend": timed(self._recommend),
            "client.recommend, explain": timed(lambda: self._recommend(explain=True)),
            "AsyncClient.recommend": self._async_recommend(),
            "client.feedback": timed(client.feedback, lambda: (self._recommend(), 1)),
            "client.feedback, wait": timed(
                lambda own: client.feedback(own, 1, wait=True), lambda: (self._recommend(),)
            ),
            "client.shown": timed(client.shown, lambda: (self._recommend(),)),
            "client.feedback_many": timed(client.feedback_many, self._outcomes),
            "client.register_items": timed(lambda: client.register_items("catalogue", items)),
            "client.configure": timed(lambda: client.configure(PLACEMENT, epsilon=self._rng.random() / 10)),
            "client.group": timed(lambda: client.group("default", PLACEMENT)),
            "client.groups": timed(lambda: client.groups(PLACEMENT)),
            "client.report": timed(lambda: client.report(PLACEMENT)),
            "client.export": timed(lambda: sum(map(len, client.export(PLACEMENT, group="default")))),
            "client.forget": timed(client.forget, self._new_group),
        }
        for path in (
            "/metrics",
            "/",
            "/openapi.json",
            "/readyz",
            f"/groups/default?placement={PLACEMENT}&timeline=true",
        ):
            times[f"GET {path.replace(f'placement={PLACEMENT}&', '')}"] = timed(
                client.http.get, lambda path=path: (path,)
            )
        times["client.add_history"] = timed(client.add_history, lambda: ("past", self._history("default")))
        self._await_learning()
        return times

    def commands(self, folder: Path, redis_url: str) -> dict[str, float]:
        log, backup = folder / "log.jsonl", folder / "backup"
        commands = {
            "--help": [],
            "report": [PLACEMENT, "--url", self.url],
            "export": [log, "--url", self.url, "--placement", PLACEMENT, "--group", "default"],
            "replay": [log, "--json"],
            "backup": [backup, "--redis-url", redis_url],
            "restore": [backup, "--data-dir", folder / "restored", "--replace"],
        }
        times = {}
        for name, arguments in commands.items():
            command = [sys.executable, "-m", "denband", name, *arguments]
            times[f"denband {name}"] = self._timed(partial(subprocess.run, command, check=True, capture_output=True))
        return times

    def _features(self) -> list[float]:
        return self._rng.standard_normal(self.size.features).round(6).tolist()

    def _history(self, group: str) -> list[dict[str, Any]]:
        shown = self._rng.integers(self.size.candidates, size=self.size.batch)
        return [
            {"group": group, "candidates": [self.candidates[arm]], "rewards": [int(self._rng.random() < 0.1)]}
            for arm in shown
        ]

    def _recommend(self, **fields: Any) -> str:
        # Deferred, so that those left unanswered hold nothing up.
        return self.client.recommend(self.candidates, placement=PLACEMENT, deferred=True, **fields).decision_id

    def _async_recommend(self) -> float:
        with asyncio.Runner() as runner:
            client = AsyncClient(self.url, timeout=30)
            took = self._timed(
                lambda: runner.run(client.recommend(self.candidates, placement=PLACEMENT, deferred=True))
            )
            runner.run(client.aclose())
        return took

    def _outcomes(self) -> tuple[list[dict[str, Any]]]:
        return ([{"decision_id": next(self._names), "reward": 1} for _ in range(self.size.batch)],)

    def _new_group(self) -> tuple[str, str]:
        self.client.add_history("past", self._history(group := next(self._names)))
        self._await_learning()
        return group, "past"

    def _await_learning(self) -> None:
        def learned() -> bool:
            groups = self.client.groups("past")["groups"]
            return not any(group["waiting"] for group in groups) and (
                self.client.group("default", PLACEMENT)["learned"] >= self.size.logged
            )

        eventually(learned, 120)


def measure(size: Size, runs: int) -> dict[str, float]:
    with TemporaryDirectory() as name, RedisServer(Path(name)) as redis:
        with Replica(Path(name), redis.url) as replica, Client(replica.url, timeout=30) as client:
            bench = Bench(size, client, replica.url, runs)
            times = bench.routes() | bench.commands(Path(name), redis.url)

        def serve() -> None:
            with Replica(Path(name), redis.url):
                pass

        return times | {"denband serve, until ready": median_milliseconds(runs, serve)}


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, type=click.Choice(list(SIZES)))
@runs_option
def main(sizes: tuple[str, ...], runs: int) -> None:
    columns = {size: measure(SIZES[size], runs) for size in sizes or SIZES}
    table = Table("Call", *(f"{size}, ms" for size in columns))
    for call in next(iter(columns.values())):
        table.add_row(call, *(f"{times[call]:,.1f}" for times in columns.values()))
    Console().print(table)


if __name__ == "__main__":
    run_program(main)
