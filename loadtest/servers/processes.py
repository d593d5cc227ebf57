"""Real servers on loopback, each ended by its own process id."""

import asyncio
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx
import psutil
import redis

POLL_SECONDS = 0.02

T = TypeVar("T")

# In turn, so that ports which are chosen before any is bound differ.
_PORTS = cycle(random.SystemRandom().sample(range(20_000, 32_000), 12_000))


def free_port() -> int:
    """Below the range that outgoing connections use, so that it is still free when a killed server returns."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", next(_PORTS)))
            return probe.getsockname()[1]


def eventually(check: Callable[[], T], seconds: float = 20, poll_seconds: float = POLL_SECONDS) -> T:
    """Poll until `check` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{check.__name__} did not hold within {seconds} s")
        time.sleep(poll_seconds)
    return result


async def eventually_async(check: Callable[[], Awaitable[T]], seconds: float = 20) -> T:
    """The same for a coroutine function, with the event loop running meanwhile."""
    async with asyncio.timeout(seconds):
        while not (result := await check()):  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
    return result


class Process:
    """A server that can be killed and started again on the same port and files."""

    def __init__(self, command: Sequence[object], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.command, self.log, self.env = [str(part) for part in command], log, env

    def start(self) -> Self:
        return self.launch().ready()

    def launch(self) -> Self:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=self.env, start_new_session=True)
        return self

    def ready(self) -> Self:
        def answers() -> bool:
            assert self.process.poll() is None, self.log.read_text()
            return self.is_ready()

        eventually(answers, 200)
        return self

    def is_ready(self) -> bool:
        raise NotImplementedError

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def stop(self, number: int = signal.SIGKILL) -> int:
        if self.process.poll() is None:
            self.send(number)
        return self.process.wait(30)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.send(signal.SIGSTOP)
        eventually(lambda: psutil.Process(self.process.pid).status() == psutil.STATUS_STOPPED)
        try:
            yield
        finally:
            self.send(signal.SIGCONT)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_: object) -> None:
        self.stop()


class RedisServer(Process):
    def __init__(self, directory: Path, *options: object, program: str = "redis-server") -> None:
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        command = [program, "--bind", "127.0.0.1", "--port", self.port, "--dir", directory, "--save", "", *options]
        super().__init__(command, directory / f"redis-{self.port}.log")

    def client(self) -> redis.Redis:
        return redis.Redis(port=self.port, host="127.0.0.1", retry=None)

    def call(self, *command: object) -> Any:
        with self.client() as client:
            return client.execute_command(*command)

    def is_ready(self) -> bool:
        with suppress(redis.RedisError):
            return self.call("PING")
        return False


class Replica(Process):
    """`denband serve`, on Redis if given its URL and otherwise on SQLite in `directory`."""

    def __init__(
        self, directory: Path, redis_url: str | None = None, workers: int = 1, *, patient: bool = True, **variables: str
    ) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        store = ["--redis-url", redis_url] if redis_url else ["--data-dir", directory]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("DENBAND_")}
        # A busy test machine is not a hung Redis.
        patience = {"DENBAND_STORE_PATIENCE_MS": "2000"} if patient else {}
        env = inherited | patience | variables
        command = [sys.executable, "-m", "denband", "serve", "--port", self.port, "--workers", workers, *store]
        super().__init__(command, directory / f"denband-{self.port}.log", env)

    def workers(self) -> list[psutil.Process]:
        main = psutil.Process(self.process.pid)
        children = [child.as_dict(["cmdline"]) | {"process": child} for child in main.children()]
        # A worker that was killed and not yet replaced has no command line.
        return [child["process"] for child in children if "--multiprocessing-fork" in (child["cmdline"] or ())]

    def http(self, **options: Any) -> httpx.Client:
        # It speaks no TLS, and loading certificates would cost each client 20 ms.
        return httpx.Client(base_url=self.url, timeout=30, trust_env=False, verify=False, **options)

    def is_ready(self) -> bool:
        with suppress(httpx.TransportError), self.http() as http:
            return http.get("/readyz").is_success
        return False
