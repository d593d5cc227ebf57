"""Two replicas under load, while things are killed and paused."""

import signal
import time
from collections import Counter
from contextlib import ExitStack
from itertools import cycle, islice

from denband.serving.train.membership import LEASE_SECONDS
from loadtest.chaos.audit import audit
from loadtest.chaos.traffic import Traffic
from loadtest.servers.processes import RedisServer, Replica, eventually

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
PAIRS_BETWEEN_FAULTS = 100


def kill_replica(replicas, redis):
    replicas[1].stop()
    replicas[1].start()


def kill_worker(replicas, redis):
    eventually(replicas[0].workers, 400)[0].kill()


def pause_past_lease(replicas, redis):
    with replicas[1].paused():
        time.sleep(LEASE_SECONDS + 1)


def drain_replica(replicas, redis):
    assert replicas[1].stop(signal.SIGTERM) in (0, -signal.SIGTERM)
    replicas[1].start()


def kill_redis(replicas, redis):
    redis.stop()
    redis.start()


def hang_redis(replicas, redis):
    # Longer than a worker waits, so that calls which it gave up on still run.
    with redis.paused():
        time.sleep(2.5)


def flush_scripts(replicas, redis):
    redis.call("SCRIPT", "FLUSH")


PROCESS_FAULTS = [kill_replica, kill_worker, pause_past_lease, drain_replica]
REDIS_FAULTS = [kill_redis, hang_redis, flush_scripts]


def run(directory, store, pairs, kinds, faults, workers=1):
    """Faults come at even steps of progress. The load goes on until the last is over, and at least `pairs` are made."""
    with ExitStack() as stack:
        redis = stack.enter_context(RedisServer(directory, *DURABLE)) if store == "redis" else None
        url = redis and redis.url
        replicas = [stack.enter_context(Replica(directory, url, count)) for count in (workers, 1)]
        made = Counter()
        with Traffic(replicas, float("inf")) as traffic:
            for index, fault in enumerate(islice(cycle(kinds), faults), 1):
                traffic.reach(pairs * index // (faults + 1))
                fault(replicas, redis)
                made[fault.__name__] += 1
                traffic.advance(PAIRS_BETWEEN_FAULTS)
            traffic.reach(pairs)
        return {"faults": dict(made), **traffic.counts, **audit(traffic, url, directory)}
