"""Times one caller's small pages while another sends the costliest legal request to each route in turn.

The service has one worker and default settings. Pages follow a fixed schedule, from a process of their own, and are
timed from when they were due, for as long as a heavy call and its learning last. The run fails unless, for each call,
their 99th percentile is under the limit and all of them are recorded.
"""

import multiprocessing
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain, cycle
from queue import SimpleQueue
from statistics import median
from threading import Event
from typing import NamedTuple

import click
import numpy as np

from loadtest.heavy_calls import PARTS, HeavyCall, HeavyCaller
from loadtest.options import run_program, runs_option, stores_option
from loadtest.servers.connection import Connection, RefusedError, encoded
from loadtest.servers.deployment import deployed
from loadtest.throughput.probes import schedule

PAGES_A_SECOND = 100
# Visitors do not wait for each other. On one connection, pages that each took 11 ms would queue without end.
CONNECTIONS = 8
TIMEOUT_SECONDS = 600
CANDIDATES = [{"id": arm, "features": {"brand": f"brand-{arm % 3}", "price": 10 + arm}} for arm in range(10)]
PAGES = [
    encoded({"placement": "bystander", "group": f"group-{group}", "candidates": CANDIDATES, "context": {"hour": 21}})
    for group in range(8)
]


class Pages(NamedTuple):
    """What the other caller met during one heavy call."""

    seconds: float
    p99_ms: float
    slowest_ms: float
    recorded: float
    # Why the heavy call itself failed, if it did.
    failure: str = ""


def time_pages(url: str, begun: Event, ended: Event, least_seconds: float) -> Pages:
    """Every page that fell due before the heavy call ended is sent, however late."""
    idle: SimpleQueue[Connection] = SimpleQueue()

    def page(body: bytes, due: float) -> tuple[float, bool]:
        connection = idle.get()
        try:
            recorded = connection.recommend(body)["recorded"]
        finally:
            idle.put(connection)
        return 1_000 * (time.perf_counter() - due), recorded

    with ExitStack() as connections, ThreadPoolExecutor(CONNECTIONS) as senders:
        for _ in range(CONNECTIONS):
            idle.put(connections.enter_context(Connection(url, TIMEOUT_SECONDS)))
        start, sent = time.perf_counter(), []
        begun.set()
        for body, due in zip(cycle(PAGES), schedule(PAGES_A_SECOND)):
            sent.append(senders.submit(page, body, due))
            if due > start + least_seconds and ended.is_set():
                break
    times, recorded = zip(*(each.result() for each in sent), strict=True)
    return Pages(due - start, float(np.percentile(times, 99)), max(times), float(np.mean(recorded)))


def teach(connection: Connection) -> None:
    """So that the pages are ranked by models that have learned."""
    for number in range(20 * len(PAGES)):
        answer = connection.recommend(PAGES[number % len(PAGES)])
        connection.send("POST", "/feedback", {"decision_id": answer["decision_id"], "reward": number % 3 == 0})


def measure(store: str, parts: tuple[str, ...], scale: float, least_seconds: float) -> Iterator[tuple[str, Pages]]:
    context = multiprocessing.get_context("spawn")
    with (
        context.Manager() as manager,
        ProcessPoolExecutor(1, context) as pool,
        deployed(store) as deployment,
        Connection(deployment.url, TIMEOUT_SECONDS) as connection,
    ):
        teach(connection)
        # The first row shows what the machine itself adds.
        for call in chain([HeavyCall("nothing", lambda: None)], HeavyCaller(connection, scale).calls(parts)):
            begun, ended = manager.Event(), manager.Event()
            pages = pool.submit(time_pages, deployment.url, begun, ended, least_seconds)
            begun.wait(60)
            try:
                failure = failure_of(call)
            finally:
                ended.set()
            yield call.name, pages.result()._replace(failure=failure)


def failure_of(call: HeavyCall) -> str:
    try:
        call.send()
    except (RefusedError, TimeoutError) as error:
        return str(error)
    return ""


def combined(runs: list[Pages]) -> Pages:
    """The median of each time, but the worst of the rest."""
    return Pages(
        median(run.seconds for run in runs),
        median(run.p99_ms for run in runs),
        median(run.slowest_ms for run in runs),
        min(run.recorded for run in runs),
        max(run.failure for run in runs),
    )


def row(name: str, pages: Pages) -> str:
    figures = f"{pages.seconds:8.1f}{pages.p99_ms:9.1f}{pages.slowest_ms:12.1f}{pages.recorded:10.1%}"
    return f"{name:50}{figures}  {pages.failure}".rstrip()


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@stores_option
@runs_option
@click.option("--scale", type=click.FloatRange(0, 1), default=1.0, help="Heavy calls' size, as a share of the limits.")
@click.option(
    "--seconds", type=click.FloatRange(0), default=1.0, help="Time pages for at least this long in each call."
)
@click.option("--limit", type=click.FloatRange(0), default=100.0, help="Of the 99th percentile, in milliseconds.")
def main(
    parts: tuple[str, ...], stores: tuple[str, ...], runs: int, scale: float, seconds: float, limit: float
) -> None:
    missed = []
    for store in stores:
        by_call = defaultdict(list)
        for _ in range(runs):
            for name, pages in measure(store, parts or PARTS, scale, seconds):
                click.echo(row(name, pages), err=True)
                by_call[name].append(pages)
        click.echo(f"{store:50}{'seconds':>8}{'p99 ms':>9}{'slowest ms':>12}{'recorded':>10}")
        for name, each_run in by_call.items():
            pages = combined(each_run)
            click.echo(row(name, pages))
            if pages.p99_ms >= limit or pages.recorded < 1 or pages.failure:
                missed.append(f"{name} ({store})")
    if missed:
        raise click.ClickException(f"the limit was missed during: {'; '.join(missed)}")


if __name__ == "__main__":
    run_program(main)
