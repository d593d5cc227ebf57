"""One contender on one workload, on servers of its own."""

import atexit
import gc
import os
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np

from denband import Client, limits
from loadtest.servers.processes import Process, RedisServer, Replica, free_port
from loadtest.throughput import probes
from loadtest.throughput.driver import Load, Meter, peak
from loadtest.throughput.workloads import PLACEMENT, Traffic, Workload

DENBAND, PEER, PEER_WITH_REDIS = "denband", "VW", "VW + Redis"
SQLITE, AOF, AOF_ALWAYS = "denband, SQLite", "denband, AOF each second", "denband, AOF always"
MOST_PROBES_A_SECOND = 100
_FSYNC = {AOF: "everysec", AOF_ALWAYS: "always"}


@dataclass(frozen=True)
class Plan:
    seconds: int
    warm_up_seconds: int
    seed: int


@dataclass
class Result:
    workload: str
    contender: str
    pairs_per_second: float
    cpu_microseconds: float | None = None
    megabytes: float | None = None
    idle_share: float | None = None
    bytes_per_pair: float | None = None
    # Milliseconds at half of the peak rate: the median and the 99th percentile.
    latency: tuple[float, float] | None = None
    freshness: tuple[float, float] | None = None


def median_of(runs: list[Result]) -> Result:
    """Each figure's own median, over the runs of one trial."""
    medians = {}
    for field in fields(Result):
        values = [getattr(run, field.name) for run in runs]
        if not isinstance(values[0], str | None):
            medians[field.name] = np.median(values, axis=0).tolist()
    return replace(runs[0], **medians)


class Peer(Process):
    def __init__(self, folder: Path, redis_url: str | None) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-m", "uvicorn", "loadtest.throughput.peer:app", "--port", port, "--no-access-log"]
        lean = ["--no-proxy-headers", "--no-server-header", "--timeout-keep-alive", 75]
        super().__init__(command + lean, folder / "peer.log", os.environ | {"PEER_REDIS_URL": redis_url or ""})

    def is_ready(self) -> bool:
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/openapi.json", trust_env=False, verify=False).is_success
        return False


def trial(workload: Workload, contender: str, plan: Plan, *, latency: bool = False, freshness: bool = False) -> Result:
    traffic = _traffic(workload, plan.seed)
    with ExitStack() as stack:
        folder, redis = Path(stack.enter_context(TemporaryDirectory())), None
        if contender not in (PEER, SQLITE):
            persistence = ["--appendonly", "yes", "--auto-aof-rewrite-percentage", 0, "--appendfsync"]
            options = [*persistence, _FSYNC[contender]] if contender in _FSYNC else []
            redis = stack.enter_context(RedisServer(folder, *options))
        ours = contender not in (PEER, PEER_WITH_REDIS)
        server = stack.enter_context((Replica if ours else Peer)(folder, redis and redis.url))
        meter = Meter(*(each.process.pid for each in (server, redis) if each))
        _register(server.url, traffic)

        accepted = peak(server.url, traffic, plan.warm_up_seconds, meter).pairs
        written = _appended(redis)
        cost = peak(server.url, traffic, plan.seconds, meter)
        result = Result(str(workload), contender, cost.pairs_per_second, cost.cpu_microseconds, cost.resident_megabytes)
        if contender in _FSYNC:
            result.bytes_per_pair = (_appended(redis) - written) / cost.pairs
        if ours:
            result.idle_share = meter.idle_share(1)
            _check_learned(server.url, accepted + cost.pairs)
        if latency:
            result.latency = _latency(server.url, traffic, plan, cost.pairs_per_second / 2)
        if freshness:
            urls = [server.url, stack.enter_context(Replica(folder, redis.url)).url]
            seconds = plan.warm_up_seconds + 3 * plan.seconds + 1
            loads = [Load(url, traffic, seconds, cost.pairs_per_second / 4) for url in urls]
            # The new replica takes over half of the groups.
            time.sleep(plan.warm_up_seconds)
            result.freshness = _percentiles(probes.freshness(urls, 3 * plan.seconds))
            for load in loads:
                load.accepted()
        return result


def deployment(url: str, workload: Workload, plan: Plan) -> Result:
    """Someone's own service. Its groups in the `loadtest` placement are forgotten afterwards."""
    traffic = _traffic(workload, plan.seed)
    with _client(url) as client:
        _register(url, traffic)
        try:
            Load(url, traffic, plan.warm_up_seconds).accepted()
            rate = Load(url, traffic, plan.seconds).accepted() / plan.seconds
            return Result(str(workload), url, rate, latency=_latency(url, traffic, plan, rate / 2))
        finally:
            for group in client.groups(PLACEMENT, limit=limits.BATCH)["groups"]:
                client.forget(group["group"], PLACEMENT)


@cache
def _traffic(workload: Workload, seed: int) -> Traffic:
    """It takes seconds to draw, so it is kept until the program ends."""
    folder = TemporaryDirectory()
    atexit.register(folder.cleanup)
    traffic = Traffic(workload, Path(folder.name), seed)
    # A collection that walked it would count against the probes' latency.
    gc.freeze()
    return traffic


def _client(url: str) -> Client:
    return Client(url, key=os.environ.get("DENBAND_KEY"))


def _register(url: str, traffic: Traffic) -> None:
    if traffic.workload.form == "registered":
        with _client(url) as client:
            client.register_items(PLACEMENT, {item["id"]: item["features"] for item in traffic.items})


def _appended(redis: RedisServer | None) -> int:
    if redis is None:
        return 0
    with redis.client() as client:
        return int(client.info("persistence").get("aof_current_size", 0))


def _check_learned(url: str, accepted: int) -> None:
    with _client(url) as client:
        learned = sum(group["learned"] for group in client.groups(PLACEMENT, limit=limits.BATCH)["groups"])
    if learned != accepted:
        raise RuntimeError(f"{accepted} rewards were accepted, but {learned} learned")


def _latency(url: str, traffic: Traffic, plan: Plan, pairs_per_second: float) -> tuple[float, float]:
    """The probe's own pairs are part of the rate."""
    probed = min(MOST_PROBES_A_SECOND, pairs_per_second / 2)
    load = Load(url, traffic, plan.seconds + 1, pairs_per_second - probed)
    times = probes.latencies(url, traffic, plan.seconds, probed)
    load.accepted()
    return _percentiles(times)


def _percentiles(seconds: list[float]) -> tuple[float, float]:
    median, tail = np.percentile(seconds, [50, 99]) * 1000
    return float(median), float(tail)
