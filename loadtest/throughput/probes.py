"""What one caller experiences while wrk keeps the service busy."""

import math
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, cycle, islice, takewhile
from typing import Any

from loadtest.servers.connection import Connection, encoded
from loadtest.throughput.workloads import PLACEMENT, Traffic

POLL_SECONDS = 0.01
LONGEST_WAIT_SECONDS = 5


def schedule(per_second: float) -> Iterator[float]:
    """Yields when each call was due. Timing from then makes a stall count against all the calls that it delays."""
    start = time.perf_counter()
    for number in count():
        due = start + number / per_second
        time.sleep(max(due - time.perf_counter(), 0))
        yield due


def latencies(url: str, traffic: Traffic, seconds: float, per_second: float) -> list[float]:
    """The seconds that /recommend takes on a fixed schedule."""
    pages = math.ceil(seconds * per_second)
    bodies = iter(
        [_encoded(traffic.freshened(body), "latency-probe") for body in islice(cycle(traffic.bodies), pages + 1)]
    )
    times = []
    with Connection(url) as caller:
        caller.reward(caller.recommend(next(bodies)), 0)
        for due in islice(schedule(per_second), pages):
            answer = caller.recommend(next(bodies))
            times.append(time.perf_counter() - due)
            caller.reward(answer, int(random.random() < 0.1))
    return times


def freshness(urls: list[str], seconds: float) -> list[float]:
    """How long it takes from a reward's acceptance until every replica ranks with it.

    Two new arms tie until one's reward is known. It is a new group's, so it takes the longest way, through the pool.
    """
    times = []
    with ExitStack() as stack:
        callers = [stack.enter_context(Connection(url)) for url in urls]
        deadline = time.perf_counter() + seconds
        for number in takewhile(lambda _: time.perf_counter() < deadline, count()):
            group = f"freshness-probe-{number}"
            twins = [{"id": arm, "features": {group: arm}} for arm in (f"shown-{number}", f"twin-{number}")]
            # A deferred decision that is never shown teaches nothing.
            look = _encoded({"candidates": twins, "deferred": True}, group)
            time.sleep(random.uniform(0, 0.1))
            callers[0].reward(callers[0].recommend(_encoded({"candidates": twins[:1]}, group)), 0)
            accepted, stale = time.perf_counter(), callers
            while stale and time.perf_counter() - accepted < LONGEST_WAIT_SECONDS:
                time.sleep(POLL_SECONDS)
                stale = [caller for caller in stale if _is_tie(caller.recommend(look))]
            times.append(time.perf_counter() - accepted)
    return times


def _encoded(body: dict[str, Any], group: str) -> bytes:
    return encoded({"placement": PLACEMENT, "group": group, **body})


def _is_tie(answer: dict[str, Any]) -> bool:
    first, second = answer["ranking"]
    return bool(first["mean"] == second["mean"])
