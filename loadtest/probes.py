"""What one caller experiences while wrk keeps the service busy."""

import json
import random
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPSConnection
from itertools import cycle
from typing import Any
from urllib.parse import urlsplit

from loadtest.driver import key_header
from loadtest.workloads import PLACEMENT, Traffic

PROBE_BODIES = 20
POLL_SECONDS = 0.005
LONGEST_WAIT_SECONDS = 5


class Caller:
    """One connection. The standard library's client adds the least time of its own."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._connection = (HTTPSConnection if parts.scheme == "https" else HTTPConnection)(parts.netloc, timeout=30)
        self._headers = {"Content-Type": "application/json", **key_header()}

    def post(self, path: str, body: bytes) -> Any:
        self._connection.request("POST", path, body, self._headers)
        response = self._connection.getresponse()
        content = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{path} answered {response.status}: {content.decode()}")
        return json.loads(content)

    def reward(self, answer: dict[str, Any], reward: float) -> None:
        self.post("/feedback", json.dumps({"decision_id": answer["decision_id"], "reward": reward}).encode())

    def close(self) -> None:
        self._connection.close()


def latencies(url: str, traffic: Traffic, seconds: float, per_second: float) -> list[float]:
    """/recommend on a fixed schedule. Each is timed from when it was due, so a stall counts against all it delays."""
    bodies = cycle([_encoded(body, "latency-probe") for body in traffic.bodies[:PROBE_BODIES]])
    times = []
    with closing(Caller(url)) as caller:
        caller.reward(caller.post("/recommend", next(bodies)), 0)
        start = time.perf_counter()
        for number in range(int(seconds * per_second)):
            due = start + number / per_second
            time.sleep(max(due - time.perf_counter(), 0))
            answer = caller.post("/recommend", next(bodies))
            times.append(time.perf_counter() - due)
            caller.reward(answer, int(random.random() < 0.1))
    return times


def freshness(urls: list[str], traffic: Traffic, seconds: float) -> list[float]:
    """How long it takes from a reward's acceptance until every replica's answer to one request has changed."""
    times = []
    with ExitStack() as stack:
        callers = [stack.enter_context(closing(Caller(url))) for url in urls]
        deadline = time.perf_counter() + seconds
        for number in cycle(range(8)):
            if time.perf_counter() > deadline:
                break
            real = _encoded(traffic.bodies[0], f"freshness-probe-{number}")
            # A deferred decision that is never shown teaches nothing.
            look = _encoded(traffic.bodies[0] | {"deferred": True}, f"freshness-probe-{number}")
            stale = {caller: _scores(caller.post("/recommend", look)) for caller in callers}
            time.sleep(random.uniform(0, 0.1))
            callers[0].reward(callers[0].post("/recommend", real), random.uniform(1, 2))
            accepted = time.perf_counter()
            while stale and time.perf_counter() - accepted < LONGEST_WAIT_SECONDS:
                time.sleep(POLL_SECONDS)
                stale = {each: old for each, old in stale.items() if _scores(each.post("/recommend", look)) == old}
            times.append(time.perf_counter() - accepted)
    return times


def _encoded(body: dict[str, Any], group: str) -> bytes:
    return json.dumps({"placement": PLACEMENT, "group": group, **body}).encode()


def _scores(answer: dict[str, Any]) -> list[float]:
    return [ranked["score"] for ranked in answer["ranking"]]
