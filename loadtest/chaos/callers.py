"""What the fault run's callers share: a load balancer, threads, and a record of what they were told."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPException
from random import Random
from threading import Event
from typing import Any

from loadtest.servers.connection import Connection, Response

PATIENCE_SECONDS = 180
RETRY_SECONDS = 0.05
SHUN_SECONDS = 3

# A decision's id, its group and its reward.
Outcome = tuple[str, str, float]


@dataclass
class Record:
    """What the callers of one placement know."""

    placement: str
    # Each arm's true click rate, if only clicks are sent.
    rates: dict[str, float] = field(default_factory=dict)
    # The ids of those callers' pages, and of the ones among them that were clicked within the window.
    shown: set[str] = field(default_factory=set)
    clicked: set[str] = field(default_factory=set)
    accepted: set[Outcome] = field(default_factory=set)
    # Sent, but neither confirmed nor refused. These may have been stored.
    unconfirmed: set[Outcome] = field(default_factory=set)
    # Answers that the manual rules out.
    surprises: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


class Balancer:
    """Sends each call to any replica, and passes it on to the next if that one fails."""

    def __init__(self, urls: list[str], timeout: float, rng: Random) -> None:
        self.failures = 0
        self._rng = rng
        self._shunned_until = {Connection(url, timeout): 0.0 for url in urls}

    def attempt(self, path: str, body: Any) -> Response | None:
        """None if no replica could take the call."""
        now = time.monotonic()
        connections = self._rng.sample(list(self._shunned_until), len(self._shunned_until))
        for connection in sorted(connections, key=lambda each: max(self._shunned_until[each], now)):
            with suppress(OSError, HTTPException):
                response = connection.send("POST", path, body)
                if response.status != 503:
                    return response
            connection.close()
            self._shunned_until[connection] = time.monotonic() + SHUN_SECONDS
            self.failures += 1
        return None

    def insist(self, path: str, body: Any) -> Response:
        """Retries, as the API tells callers to."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (response := self.attempt(path, body)) is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"no replica answered {path} for {PATIENCE_SECONDS} s")
            time.sleep(RETRY_SECONDS)
        return response

    def close(self) -> None:
        for connection in self._shunned_until:
            connection.close()


def beats(per_second: float, stopping: Event) -> Iterator[None]:
    """Ticks at most this often, and does not make up for lost time."""
    due = time.monotonic()
    while not stopping.wait(max(due - time.monotonic(), 0)):
        due = time.monotonic() + 1 / per_second
        yield


@contextmanager
def running(*jobs: Callable[[Event], None]) -> Iterator[None]:
    """Runs each job in a thread. At the end of the block they are told to stop, and their errors are raised."""
    stopping = Event()
    with ThreadPoolExecutor(len(jobs)) as pool:
        futures: list[Future[None]] = [pool.submit(job, stopping) for job in jobs]
        try:
            yield
        finally:
            stopping.set()
    for future in futures:
        future.result()
