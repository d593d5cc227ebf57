"""Runs wrk against a service, and measures what that cost."""

import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from loadtest.throughput.workloads import Traffic

CONNECTIONS = 32
PACED_CONNECTIONS = 64
# Below this share of a core, the service has finished learning.
IDLE_SHARE = 0.06
# Longer than a busy worker waits between rounds of learning.
IDLE_SECONDS = 1.2
LONGEST_DRAIN_SECONDS = 120


class Load:
    """wrk, running in the background for a fixed time."""

    def __init__(self, url: str, traffic: Traffic, seconds: int, pairs_per_second: float = 0) -> None:
        connections = PACED_CONNECTIONS if pairs_per_second else CONNECTIONS
        script = Path(__file__).with_name("pairs.lua")
        options = ["-t1", f"-c{connections}", f"-d{seconds + 2}", "--timeout=30", f"--script={script}"]
        arguments = [str(traffic.folder), str(seconds), str(2 * pairs_per_second)]
        self._process = subprocess.Popen(["wrk", *options, url, "--", *arguments], stdout=subprocess.PIPE, text=True)

    def accepted(self) -> int:
        """Wait for the end, and say how many rewards were accepted."""
        counts = json.loads(self._process.communicate()[0].splitlines()[-1])
        if counts["failed"]:
            raise RuntimeError(f"{counts['failed']} requests failed, so this run measures nothing")
        return int(counts["accepted"])


@dataclass
class Cost:
    pairs: int
    pairs_per_second: float
    cpu_microseconds: float
    resident_megabytes: float


class Meter:
    """The CPU time of some processes and their children."""

    def __init__(self, *pids: int) -> None:
        roots = [psutil.Process(pid) for pid in pids]
        self._processes = [process for root in roots for process in (root, *root.children(recursive=True))]

    def seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._processes)

    def megabytes(self) -> float:
        """What the first process holds."""
        return float(self._processes[0].memory_info().rss / 1e6) if self._processes else 0.0

    def idle_share(self, seconds: float) -> float:
        before = self.seconds()
        time.sleep(seconds)
        return (self.seconds() - before) / seconds

    def await_idle(self, share: float = IDLE_SHARE, patience: float = LONGEST_DRAIN_SECONDS) -> None:
        deadline = time.monotonic() + patience
        while self.idle_share(IDLE_SECONDS) > share:
            if time.monotonic() > deadline:
                raise RuntimeError("the service stayed busy long after the load ended")


def peak(url: str, traffic: Traffic, seconds: int, meter: Meter) -> Cost:
    """Drive pairs as fast as they are answered. Learning that is left for afterwards counts, in CPU and in time."""
    before = meter.seconds()
    load = Load(url, traffic, seconds)
    time.sleep(seconds)
    at_end, megabytes = meter.seconds(), meter.megabytes()
    pairs = load.accepted()
    meter.await_idle()
    after = meter.seconds()
    return Cost(pairs, pairs / (seconds + after - at_end), (after - before) / pairs * 1e6, megabytes)
