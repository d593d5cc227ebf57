"""Times each view of the status page in Chromium, over a large placement, and another caller's pages meanwhile.

The service has one worker and default settings. Every group has been in shadow, and one has seen every item. Each view
is opened afresh, and the first opening is given apart, since nothing has been added up by then. The run fails if a
view takes longer than the limit, or if the pages' 99th percentile reaches 100 ms.
"""

import multiprocessing
import shutil
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from random import Random
from statistics import median
from urllib.parse import urlencode

import click
from playwright.sync_api import Page, sync_playwright

from loadtest import stalls
from loadtest.options import run_program, runs_option, stores_option
from loadtest.servers.connection import Connection
from loadtest.servers.deployment import Deployment, deployed
from loadtest.throughput.driver import Meter

PLACEMENT = "large"
BATCH = 5_000
SLOTS = 10
CHANGED_GROUPS = 20
CONNECTIONS = 4
PAGE_LIMIT_MS = 100
# Each view's address, and what is on screen once it has loaded.
VIEWS = {
    # What the browser and the machine take by themselves.
    "no data": ({"placement": "nothing"}, "#view .welcome"),
    "overview": ({"placement": PLACEMENT}, "#winners table"),
    "the busiest group": ({"placement": PLACEMENT, "group": "busy"}, "#winners table"),
    "a thin group": ({"placement": PLACEMENT, "group": "group-1"}, "#winners table"),
    "groups, by latest change": ({"view": "groups", "order": "changed"}, "#groups li"),
    "a search": ({"view": "groups", "q": "UP-1"}, "#groups li"),
    "changes": ({"view": "changes"}, "#changes li"),
}


def fill(deployment: Deployment, groups: int, items: int) -> None:
    rng, ids = Random(0), [f"item-{number}" for number in range(items)]

    def past(group: str, arms: list[str]) -> dict[str, object]:
        context, rewards = {"device": rng.choice(["phone", "desktop"])}, [int(rng.random() < 0.05) for _ in arms]
        return {"group": group, "context": context, "candidates": arms, "rewards": rewards}

    def shadow(numbers: range) -> None:
        with Connection(deployment.url, stalls.TIMEOUT_SECONDS) as own:
            for number in numbers:
                logged = {"arm": ids[number % 2], "probability": 0.5}
                request = {"placement": PLACEMENT, "group": f"group-{number}", "candidates": ids[:2], "logged": logged}
                own.send(
                    "POST", "/feedback", {"decision_id": own.recommend(request)["decision_id"], "reward": number % 2}
                )

    decisions = [past("busy", ids[start : start + SLOTS]) for start in range(0, items, SLOTS)]
    decisions += [past(f"group-{number}", rng.sample(ids, SLOTS)) for number in range(groups)]
    for number in range(min(CHANGED_GROUPS, groups)):
        for wanted in ids[:2]:
            shown = ids[:2] * 100
            decisions += [
                {"group": f"turning-{number}", "candidates": [arm], "rewards": [int(arm == wanted)]} for arm in shown
            ]
    with Connection(deployment.url, stalls.TIMEOUT_SECONDS) as connection:
        for start in range(0, items, BATCH):
            features = {
                arm: {"brand": f"brand-{rng.randrange(20)}", "price": rng.randrange(200)}
                for arm in ids[start : start + BATCH]
            }
            connection.call("PUT", f"/placements/{PLACEMENT}/items", {"items": features})
        for start in range(0, len(decisions), BATCH):
            connection.call("POST", f"/placements/{PLACEMENT}/history", {"decisions": decisions[start : start + BATCH]})
        stalls.teach(connection)
    with ThreadPoolExecutor(CONNECTIONS) as senders:
        list(senders.map(shadow, [range(first, groups, CONNECTIONS) for first in range(CONNECTIONS)]))
    # With thousands of groups, the backlog is longer and a service at rest is busier.
    Meter(*deployment.process_ids()).await_idle(share=0.2, patience=600)


def seconds_to_open(page: Page, url: str, view: str) -> float:
    address, content = VIEWS[view]
    page.goto("about:blank")
    began = time.perf_counter()
    page.goto(f"{url}/#{urlencode(address)}", wait_until="commit")
    page.wait_for_function("content => document.querySelector(content)", arg=content)
    return time.perf_counter() - began


@click.command(help=__doc__)
@stores_option
@runs_option
@click.option("--groups", type=click.IntRange(2), default=10_000)
@click.option("--items", type=click.IntRange(SLOTS), default=100_000)
@click.option("--limit", type=click.FloatRange(0), default=1.0, help="For a view, in seconds. Pages get a tenth.")
def main(stores: tuple[str, ...], runs: int, groups: int, items: int, limit: float) -> None:
    context, missed = multiprocessing.get_context("spawn"), []
    with context.Manager() as manager, ProcessPoolExecutor(1, context) as pool, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        for store in stores:
            click.echo(f"{store:28}{'first s':>9}{'later s':>9}{'pages p99 ms':>14}{'recorded':>10}")
            with deployed(store) as deployment:
                fill(deployment, groups, items)
                # The browser's own start is no part of a view.
                page.goto(f"{deployment.url}/#placement=nothing")
                for view in VIEWS:
                    begun, ended = manager.Event(), manager.Event()
                    timing = pool.submit(stalls.time_pages, deployment.url, begun, ended, 0)
                    begun.wait(60)
                    try:
                        first, *later = [seconds_to_open(page, deployment.url, view) for _ in range(1 + runs)]
                    finally:
                        ended.set()
                    pages = timing.result()
                    click.echo(f"{view:28}{first:9.2f}{median(later):9.2f}{pages.p99_ms:14.1f}{pages.recorded:10.1%}")
                    if max(first, median(later)) >= limit or pages.p99_ms >= PAGE_LIMIT_MS * limit:
                        missed.append(f"{view} ({store})")
    if missed:
        raise click.ClickException(f"the limit was missed by: {'; '.join(missed)}")


if __name__ == "__main__":
    run_program(main)
