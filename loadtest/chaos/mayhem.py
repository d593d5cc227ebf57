"""The faults. Each returns once what it broke is running again."""

import signal
import time
from collections.abc import Callable
from contextlib import suppress

import psutil
from redis import RedisError

from denband.serving.train.membership import LEASE_SECONDS
from loadtest.chaos.clicks import WINDOW_SECONDS
from loadtest.servers.deployment import Deployment
from loadtest.servers.processes import RedisServer, eventually
from loadtest.servers.topologies import Sentinel

# Longer than the clicks' window, and than a worker waits for Redis, so that calls which it gave up on still run.
OUTAGE_SECONDS = WINDOW_SECONDS + 1
FAILOVER_SECONDS = 90

Fault = Callable[[Deployment], None]


def kill_replica(deployment: Deployment) -> None:
    deployment.replicas[1].stop()
    deployment.replicas[1].start()


def kill_worker(deployment: Deployment) -> None:
    eventually(deployment.replicas[0].workers, 400)[0].kill()


def pause_replica(deployment: Deployment) -> None:
    with deployment.replicas[1].paused():
        time.sleep(LEASE_SECONDS + 1)


def drain_replica(deployment: Deployment) -> None:
    status = deployment.replicas[1].stop(signal.SIGTERM)
    if status not in (0, -signal.SIGTERM):
        raise RuntimeError(f"the replica ended with status {status}")
    deployment.replicas[1].start()


def kill_service(deployment: Deployment) -> None:
    for replica in deployment.replicas:
        replica.stop()
    time.sleep(OUTAGE_SECONDS)
    for replica in deployment.replicas:
        replica.launch()
    for replica in deployment.replicas:
        replica.ready()


def kill_redis(deployment: Deployment) -> None:
    deployment.redis.stop()
    time.sleep(OUTAGE_SECONDS)
    deployment.redis.start()


def hang_redis(deployment: Deployment) -> None:
    with deployment.redis.paused():
        time.sleep(OUTAGE_SECONDS)


def flush_scripts(deployment: Deployment) -> None:
    deployment.redis.call("SCRIPT", "FLUSH")


def fill_redis(deployment: Deployment) -> None:
    redis = deployment.redis
    # Well below what it holds, since buffers that come and go count too.
    redis.call("CONFIG", "SET", "maxmemory", redis.call("INFO")["used_memory"] // 2)
    time.sleep(OUTAGE_SECONDS)
    redis.call("CONFIG", "SET", "maxmemory", 0)


def fill_disk(deployment: Deployment) -> None:
    """A limit on the size of files makes each write fail, as a full disk does, and needs no privileges."""
    parents = [psutil.Process(replica.process.pid) for replica in deployment.replicas]
    processes = parents + [worker for replica in deployment.replicas for worker in replica.workers()]
    soft, hard = parents[0].rlimit(psutil.RLIMIT_FSIZE)
    for process in processes:
        process.rlimit(psutil.RLIMIT_FSIZE, (0, hard))
    time.sleep(OUTAGE_SECONDS)
    for process in processes:
        process.rlimit(psutil.RLIMIT_FSIZE, (soft, hard))


def planned_failover(deployment: Deployment) -> None:
    sentinel = deployment.sentinel
    old = sentinel.current_primary()
    eventually(sentinel.begins_failover, FAILOVER_SECONDS)
    _await_demotion(sentinel, old)


def kill_primary(deployment: Deployment) -> None:
    sentinel = deployment.sentinel
    old = sentinel.current_primary()
    old.stop()
    eventually(lambda: sentinel.current_primary() is not old, FAILOVER_SECONDS)
    old.start()
    _await_demotion(sentinel, old)


def _await_demotion(sentinel: Sentinel, old: RedisServer) -> None:
    def follows_the_new_primary() -> bool:
        # The sentinel closes a node's connections when it changes its role.
        with suppress(RedisError):
            return old.call("INFO").get("master_link_status") == "up" and sentinel.is_ready()
        return False

    eventually(follows_the_new_primary, FAILOVER_SECONDS)


_OF_PROCESSES = [kill_service, kill_replica, kill_worker, pause_replica, drain_replica]
FAULTS: dict[str, list[Fault]] = {
    "redis": [kill_redis, fill_redis, hang_redis, flush_scripts, *_OF_PROCESSES],
    "sentinel": [planned_failover, kill_primary, kill_service, kill_replica],
    "sqlite": [fill_disk, *_OF_PROCESSES],
}
