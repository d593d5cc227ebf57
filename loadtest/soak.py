"""Runs traffic whose groups, arms and features keep changing, and checks that memory levels off and no key is left.

The traffic fills each of a worker's bounded caches in the first third of the default hour, so only the rest is judged.
Some caches are emptied when full, which makes memory rise and fall, so the trend is that of the peaks of equal periods.
Samples are written as they are taken, and Redis's memory is printed by kind of key before and after each period.
"""

import csv
import re
import time
from collections import Counter, deque
from itertools import count
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, TextIO

import click
import numpy as np
import psutil
from scipy.stats import theilslopes

from denband.serving.pacing import chunks
from loadtest.options import run_program
from loadtest.servers.connection import Connection
from loadtest.servers.deployment import Deployment, deployed
from loadtest.servers.processes import RedisServer
from loadtest.throughput.probes import schedule

SETTINGS = {"reward_window_seconds": 5, "retention_megabytes": 0.1}
# About 7,400 of these groups fill the cache of serving copies, and 5,300 that of ensembles. At the default rate, it
# takes 16 minutes for enough of them to pass through the cache of 32,768 groups' keys.
LIVE_GROUPS = 10_000
NEW_GROUP_SHARE = 0.35
LASTING_GROUPS = 4
# About 15,000 of these items fill their cache.
ITEMS = 18_000
EMBEDDING_WIDTH = 768
ITEMS_A_CALL = 500
ITEMS_A_PAGE = 20
SAMPLES = 240
PERIODS = 8
REHEARSAL_DECISIONS = 300
# By then, learners have noticed that their groups are gone.
CLEAN_UP_SECONDS = 3
# A key's kind follows its partition, and its group's id if it has one.
KIND = re.compile(rb"denband:\{\d+\}:(?:[\w-]{20}:)?([a-z-]+)")
KEYS_AT_ONCE = 1_000

Json = dict[str, Any]


class Sample(NamedTuple):
    minutes: float
    decisions: int
    worker_mib: float
    redis_mib: float


class Visitors:
    """One placement's traffic: passing groups, lasting ones, some that send only clicks, and registered items."""

    def __init__(self, connection: Connection, placement: str, scale: float) -> None:
        self.decisions = 0
        self._connection, self._placement, self._rng = connection, placement, Random(0)
        self._live_groups, self._items = max(round(scale * LIVE_GROUPS), 1), max(round(scale * ITEMS), ITEMS_A_PAGE)
        self._passing: deque[str] = deque()
        self._next_items = count()
        connection.call("PATCH", f"/placements/{placement}", SETTINGS)
        self._register_items()

    def visit(self) -> None:
        rng, self.decisions = self._rng, self.decisions + 1
        kind, lasting = rng.random(), rng.randrange(LASTING_GROUPS)
        if kind < NEW_GROUP_SHARE:
            self._pair(self._new_group(), self._changing_arms())
        elif kind < 0.65:
            self._pair(f"lasting-{lasting}", self._changing_arms(), answered=0.9)
        elif kind < 0.9:
            self._pair(f"clicks-{lasting}", self._changing_arms(), only_clicks=True)
        else:
            self._pair("catalogue", [f"item-{next(self._next_items) % self._items}" for _ in range(ITEMS_A_PAGE)])

    def look(self) -> None:
        """What Prometheus and the status page ask for."""
        for path in ("/metrics", "/groups?limit=100", f"/placements/{self._placement}/report?groups=false"):
            self._connection.call("GET", path)

    def leave(self) -> None:
        self._connection.call("DELETE", f"/placements/{self._placement}")

    def _register_items(self) -> None:
        rng = np.random.default_rng(0)
        for start in range(0, self._items, ITEMS_A_CALL):
            numbers = range(start, min(start + ITEMS_A_CALL, self._items))
            items = {
                f"item-{number}": {"text": rng.normal(size=EMBEDDING_WIDTH).round(2).tolist()} for number in numbers
            }
            self._connection.call("PUT", f"/placements/{self._placement}/items", {"items": items})

    def _new_group(self) -> str:
        if len(self._passing) == self._live_groups:
            # A group whose only page went unrecorded may not exist.
            self._connection.send("DELETE", f"/groups/{self._passing.popleft()}?placement={self._placement}")
        self._passing.append(f"passing-{self.decisions}")
        return self._passing[-1]

    def _changing_arms(self) -> list[Json]:
        """New ids, categories and names come fast enough to fill their caches, and `stock` makes most objects new."""
        candidates = []
        for step in self._rng.sample(range(30), 6):
            arm = self.decisions // 2 + step
            features = {f"trait-{trait}": (arm * trait) % 7 for trait in range(1, 10)}
            features |= {"brand": f"brand-{arm}", f"label-{arm // 8}": "yes", "stock": self._rng.randrange(100)}
            candidates.append({"id": f"arm-{arm}", "features": features})
        return candidates

    def _context(self) -> Json:
        context = {name: f"{name}-{self._rng.randrange(4)}" for name in ("device", "country", "source", "plan")}
        return context | {"campaign": f"campaign-{self.decisions // 500}", "language": self._rng.choice(["en", "fr"])}

    def _pair(self, group: str, candidates: list[Any], answered: float = 1, only_clicks: bool = False) -> None:
        rng = self._rng
        request = {"placement": self._placement, "group": group, "candidates": candidates, "context": self._context()}
        request["deferred"] = rng.random() < 0.05
        if rng.random() < 0.2:
            request["decision_id"] = f"{self._placement}-{self.decisions}"
        if rng.random() < 0.1:
            first = candidates[0]["id"] if isinstance(candidates[0], dict) else candidates[0]
            request["logged"] = {"arm": first, "probability": 1 / len(candidates)}
        answer, clicked = self._connection.recommend(request), rng.random() < 0.3
        if answer["recorded"] and rng.random() < answered and (clicked or not only_clicks):
            self._connection.reward(answer, clicked)
        if rng.random() < 0.02:
            self._connection.reward({"decision_id": f"never-{self._placement}-{self.decisions}"}, 1)


def lasting_keys(redis: RedisServer) -> set[bytes]:
    time.sleep(CLEAN_UP_SECONDS)
    with redis.client() as client:
        return {key for key in client.scan_iter(count=KEYS_AT_ONCE) if client.pttl(key) == -1}


def memory_by_kind(redis: RedisServer) -> Counter[str]:
    """In bytes. `overhead` is what Redis holds besides its keys, such as buffers."""
    sizes: Counter[str] = Counter()
    with redis.client() as client:
        for keys in chunks(list(set(client.scan_iter(count=KEYS_AT_ONCE))), KEYS_AT_ONCE):
            pipeline = client.pipeline(transaction=False)
            for key in keys:
                pipeline.memory_usage(key, samples=0)
            for key, size in zip(keys, pipeline.execute(), strict=True):
                # A key may have gone since it was listed.
                sizes[KIND.match(key)[1].decode()] += size or 0
        sizes["overhead"] = client.info()["used_memory"] - sizes.total()
    return sizes


def print_kinds(redis: RedisServer, minutes: float) -> None:
    sizes = {kind: round(size / 2**20, 1) for kind, size in memory_by_kind(redis).most_common()}
    listed = ", ".join(f"{kind} {size}" for kind, size in sizes.items() if size)
    click.echo(f"Redis after {minutes:.1f} minutes, MiB: {listed}")


def rehearse(connection: Connection) -> None:
    """A short run, so that the keys which the service keeps whatever its traffic are there before the long one."""
    visitors = Visitors(connection, "rehearsal", scale=0)
    for _ in range(REHEARSAL_DECISIONS):
        visitors.visit()
    visitors.look()
    visitors.leave()


def soak(deployment: Deployment, visitors: Visitors, minutes: float, rate: float, file: TextIO) -> list[Sample]:
    worker, writer, samples = psutil.Process(deployment.replicas[0].process.pid), csv.writer(file), []
    writer.writerow(Sample._fields)
    # At most one a second, but enough for each period.
    wanted = min(SAMPLES, max(round(60 * minutes), 2 * PERIODS))
    period_bounds = {wanted, *(period[0] for period in periods(wanted))}
    began = time.monotonic()
    for _ in schedule(rate):
        visitors.visit()
        elapsed = (time.monotonic() - began) / 60
        if elapsed >= minutes * (len(samples) + 1) / wanted:
            memory = worker.memory_info().rss, deployment.redis.call("INFO")["used_memory"]
            samples.append(Sample(round(elapsed, 4), visitors.decisions, *(round(size / 2**20, 2) for size in memory)))
            writer.writerow(samples[-1])
            file.flush()
            visitors.look()
            if len(samples) in period_bounds:
                print_kinds(deployment.redis, elapsed)
        if len(samples) == wanted:
            break
    return samples


def periods(samples: int) -> list[np.ndarray]:
    """The numbers of the samples in each period that is judged."""
    return np.array_split(np.arange(samples // 3, samples), PERIODS)


def trend(minutes: list[float], sizes: list[float]) -> tuple[list[float], float]:
    """The peak of each period after the first third, and their growth in an hour. One odd peak does not move that."""
    judged = periods(len(sizes))
    peaks = [float(np.take(sizes, period).max()) for period in judged]
    hours = [np.take(minutes, period).mean() / 60 for period in judged]
    return peaks, float(theilslopes(peaks, hours).slope)


@click.command(help=__doc__)
@click.option("--minutes", type=click.FloatRange(0, 1_440, min_open=True), default=60.0)
@click.option("--rate", type=click.FloatRange(1), default=100.0, help="Decisions a second.")
@click.option("--scale", type=click.FloatRange(0, 1), default=1.0, help="Of the live groups and registered items.")
@click.option("--limit", type=float, default=10.0, help="Of the worker's growth and of Redis's, in MiB an hour.")
@click.option("--samples", "path", type=click.Path(dir_okay=False, path_type=Path), default="soak.csv")
def main(minutes: float, rate: float, scale: float, limit: float, path: Path) -> None:
    with deployed("redis") as deployment, Connection(deployment.url, 120) as connection, path.open("w") as file:
        rehearse(connection)
        fixed_keys = lasting_keys(deployment.redis)
        visitors = Visitors(connection, "soak", scale)
        samples = soak(deployment, visitors, minutes, rate, file)
        visitors.leave()
        left = lasting_keys(deployment.redis) - fixed_keys

    click.echo(f"{samples[-1].decisions:,} decisions in {samples[-1].minutes:.1f} minutes")
    missed = [f"{len(left)} keys are left, such as {min(left)!r}"] if left else []
    times, _, *memory = zip(*samples, strict=True)
    for name, sizes in zip(("the worker", "Redis"), memory, strict=True):
        peaks, growth = trend(times, sizes)
        click.echo(f"Peaks of {name}, MiB: {' '.join(f'{peak:.1f}' for peak in peaks)}; trend {growth:+.1f} an hour")
        if growth > limit:
            missed.append(f"{name} grows by {growth:.1f} MiB an hour")
    click.echo(f"Keys with no expiry that the deleted placement left: {len(left)}")
    if missed:
        raise click.ClickException("; ".join(missed))


if __name__ == "__main__":
    run_program(main)
