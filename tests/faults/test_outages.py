"""Pages while Redis is down, hung, full or emptied."""

import asyncio
import signal
import time
from contextlib import aclosing, contextmanager

import httpx
import pytest
from msgspec import Raw

from denband.api import admission
from denband.api.app import create_app
from denband.api.config import Config
from denband.errors import UnavailableError
from denband.features.offer import Candidate
from denband.store import operations as op
from denband.store.opening import open_store
from loadtest.servers.processes import RedisServer, Replica, eventually
from tests.support.inprocess import KEYS, PLACEMENT, Worker, once_before
from tests.support.shop import TWO, Shop

PATIENCE = Config().store_patience_ms / 1000
PROMISE = 0.1


@contextmanager
def down(redis):
    redis.stop()
    yield
    redis.start()


@contextmanager
def full(redis):
    redis.call("CONFIG", "SET", "maxmemory", 1)
    yield
    redis.call("CONFIG", "SET", "maxmemory", 0)


def hung(redis):
    return redis.paused()


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outages")
    with (
        RedisServer(directory, "--appendonly", "yes") as redis,
        Replica(directory, redis.url) as replica,
        replica.http() as http,
    ):
        yield redis, http


@pytest.mark.parametrize("outage", [down, hung, full])
def test_pages_are_served_as_before_and_rewards_are_put_off(service, placement, outage):
    redis, http = service
    shop = Shop(http, placement)
    shop.configure(rollout=1)
    for _ in range(5):
        decision = shop.recommend()
        shop.reward(decision, float(decision["arm"] == "b"), wait=True)
    before = shop.recommend()
    with outage(redis):
        assert http.get("/readyz").status_code == 200
        refusal = shop.tell(before, 1)
        assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "1")
        during = shop.recommend(logged={"arm": "a", "probability": 0.5})
        assert (during["recorded"], during["mode"], during["ranking"]) == (False, "live", before["ranking"])
        assert not shop.recommend(group="new", decision_id=placement)["recorded"]
    eventually(lambda: shop.tell(before, 1).status_code == 202)
    eventually(lambda: shop.group()["learned"] == 6)
    assert shop.recommend()["recorded"]


@pytest.mark.parametrize("command", [["FLUSHALL"], ["SCRIPT", "FLUSH"]], ids=["data", "scripts"])
def test_it_recovers_from_a_flush(service, placement, command):
    redis, http = service
    shop = Shop(http, placement)
    shop.reward(shop.recommend(), 1, wait=True)
    redis.call(*command)
    assert shop.reward(shop.recommend(), 1, wait=True) == "learned"
    assert shop.group()["learned"] == (1 if command == ["FLUSHALL"] else 2)


async def test_a_removal_lets_no_other_write_into_a_full_redis(own_redis, tmp_path):
    async with aclosing(open_store(own_redis.url, tmp_path, 5)) as store:
        with full(own_redis):
            making_room = store.run([op.delete(KEYS.log), op.put(KEYS.progress, b"x")])
            outcomes = await asyncio.gather(making_room, store.run([op.put(KEYS.header, b"x")]), return_exceptions=True)
        assert outcomes[0] == []
        assert "OOM" in str(outcomes[1])


async def behind_a_slow_refresh(worker):
    worker.groups.copies.clear()
    worker.slow = asyncio.create_task(worker.groups.open(KEYS, PLACEMENT, "default", None, urgent=False))
    await asyncio.sleep(0)
    return await worker.recommend()


PAGES = {
    "plain": lambda worker: worker.recommend(),
    "own id": lambda worker: worker.recommend(decision_id="mine"),
    "explain": lambda worker: worker.recommend(explain=True),
    "new group": lambda worker: worker.recommend(group="new"),
    "items": lambda worker: worker.recommend(["boots"]),
    "slow refresh": behind_a_slow_refresh,
    # The store hangs after its first answers.
    "own id, filing": lambda worker: worker.recommend(decision_id=str(time.time())),
    "explain, loading": lambda worker: worker.recommend(explain=True),
}
HANGS_AT = {"own id, filing": (op.ADD, KEYS.decisions), "explain, loading": (op.GET, KEYS.checkpoint)}


@pytest.mark.parametrize("page", PAGES)
async def test_a_page_waits_under_100_ms_for_a_hung_redis(own_redis, tmp_path, page):
    async with aclosing(open_store(own_redis.url, tmp_path, 5)) as store:
        await Worker(store).catalogue.register(PLACEMENT, [Candidate("boots", Raw(b'{"price": 1}'))])
        await Worker(store).teach([1, 0], explain=True)

    async def hang():
        own_redis.send(signal.SIGSTOP)

    async def seconds_taken():
        async with aclosing(open_store(own_redis.url, tmp_path, PATIENCE)) as store:
            worker = Worker(once_before(store, *HANGS_AT[page], hang) if page in HANGS_AT else store)
            worker.slow = asyncio.create_task(asyncio.sleep(0))
            await worker.placements.sync()
            await worker.groups.open(KEYS, PLACEMENT, "default", None, urgent=False)
            if page not in HANGS_AT:
                await hang()
            began = time.monotonic()
            answer = await PAGES[page](worker)
            seconds = time.monotonic() - began
            own_redis.send(signal.SIGCONT)
            await asyncio.gather(worker.slow, return_exceptions=True)
        assert not answer.recorded
        return seconds

    # A busy machine can only add to the time, so the best try counts.
    for _ in range(10):
        if await seconds_taken() < PROMISE:
            return
    pytest.fail("every try took too long")


async def test_rewards_behind_a_hung_redis_are_shed_and_leave_room_for_pages(own_redis, monkeypatch):
    monkeypatch.setattr(admission, "MOST_IN_FLIGHT", 5)
    app = create_app(Config(redis_url=own_redis.url, store_patience_ms=1000 * PATIENCE))
    async with (
        app.router.lifespan_context(app),
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as http,
    ):
        with own_redis.paused():
            rewards = [
                asyncio.create_task(http.post("/feedback", json={"decision_id": f"{n}", "reward": 1})) for n in range(8)
            ]
            for shed in await asyncio.gather(*rewards[5:]):
                assert (shed.status_code, shed.json()["detail"]) == (503, "this worker is overloaded")
            assert (await http.post("/recommend", json={"candidates": TWO})).status_code == 200
            assert (await http.get("/healthz")).status_code == 200
        await asyncio.gather(*rewards)


async def test_a_queue_for_the_store_has_a_limit(store, monkeypatch):
    monkeypatch.setattr("denband.store.batcher.MOST_QUEUED", 3)
    outcomes = await asyncio.gather(*(store.read(op.get(KEYS.header)) for _ in range(5)), return_exceptions=True)
    assert [isinstance(outcome, UnavailableError) for outcome in outcomes] == [False] * 3 + [True] * 2
