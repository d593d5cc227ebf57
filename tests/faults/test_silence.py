"""A window in which feedback could not be taken teaches no false zero, and clicks that are retried count."""

import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from denband.serving import heartbeat
from denband.serving.state import outages
from loadtest.servers.processes import RedisServer, Replica, eventually, eventually_async
from tests.support.shop import Shop

WINDOW = 1.0


@contextmanager
def service_killed(redis, replica):
    replica.stop()
    yield
    replica.start()


@contextmanager
def redis_killed(redis, replica):
    redis.stop()
    yield
    redis.start()


@contextmanager
def redis_full(redis, replica):
    redis.call("CONFIG", "SET", "maxmemory", 1)
    yield
    redis.call("CONFIG", "SET", "maxmemory", 0)


@contextmanager
def restored_later(redis, replica):
    """Into the running service, whose workers have had no outage of their own."""
    file = replica.log.with_name("backup")
    command = [sys.executable, "-m", "denband"]
    subprocess.run([*command, "backup", file, "--redis-url", redis.url], check=True)
    yield
    subprocess.run([*command, "restore", file, "--replace", "--redis-url", redis.url], check=True)


@pytest.fixture
def servers(tmp_path):
    with (
        RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as redis,
        Replica(tmp_path, redis.url) as replica,
    ):
        yield redis, replica


@pytest.mark.parametrize("outage", [service_killed, redis_killed, redis_full, restored_later])
def test_an_outage_longer_than_the_window_teaches_no_zero_and_retried_clicks_count(servers, placement, outage):
    with servers[1].http() as http:
        shop = Shop(http, placement)
        # A backup takes a while to start, and the decisions must still be waiting then.
        shop.configure(reward_window_seconds=60 if outage is restored_later else WINDOW)
        decisions = [shop.recommend(decision_id=f"{placement}-{n}" if n % 2 else None) for n in range(10)]
        with outage(*servers):
            time.sleep(2.5 * WINDOW)
        if outage is restored_later:
            shop.configure(reward_window_seconds=WINDOW)
        for decision in decisions[:4]:
            eventually(lambda decision=decision: shop.tell(decision, 1).status_code != 503)
            assert shop.tell(decision, 1).json() == {"status": "duplicate"}
        group = shop.settled()
        assert (group["learned"], group["mean_reward"], group["dropped"]) == (4, 1, 6)

        # Once it is over, silence is a zero again.
        late = shop.recommend()
        assert shop.settled()["learned"] == 5
        assert shop.tell(late, 1).status_code == 410


def test_pages_that_a_paused_worker_answers_too_late_teach_no_zero(servers, placement, tmp_path):
    redis, paused = servers
    with Replica(tmp_path, redis.url) as healthy, healthy.http() as http, paused.http() as impatient:
        shop = Shop(http, placement)
        shop.configure(reward_window_seconds=WINDOW)
        Shop(impatient, placement).reward(shop.recommend(), 1, wait=True)
        impatient.timeout = 0.5
        with paused.paused():
            for _ in range(6):
                with pytest.raises(Exception, match="timed out"):
                    Shop(impatient, placement).ask()
        eventually(lambda: shop.group()["decisions"] > 1)
        assert shop.settled()["mean_reward"] == 1


async def test_a_beat_from_a_clock_that_ran_ahead_does_not_put_off_all_others(store, monkeypatch):
    monkeypatch.setattr(heartbeat, "LONGEST_GAP_SECONDS", 0.05)
    await outages.declare(store, since=time.time() + 3_600)
    beating = heartbeat.Heartbeat(store)

    async def is_back():
        await beating.beat()
        return (await outages.read(store)).last_beat <= time.time()

    await eventually_async(is_back, 5)
