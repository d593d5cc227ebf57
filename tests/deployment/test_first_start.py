"""What a worker does while its learner is still being compiled."""

import asyncio
import fcntl
import pickle
import subprocess
import sys
from concurrent.futures import Future
from contextlib import suppress
from itertools import product

import httpx
import pytest
from msgspec import json

from denband.api.routes.health import readiness
from denband.errors import UnavailableError
from denband.features.offer import Candidate, Offer
from denband.machine_code import writable_folder
from denband.models.model import Observation
from denband.models.registry import new_model
from denband.policies.registry import POLICY_NAMES
from denband.serving import warming
from denband.serving.warming.exercises import CHOOSING, SCORING
from loadtest.servers.processes import Replica, eventually, eventually_async
from tests.support.inprocess import PLACEMENT, Worker
from tests.support.shop import TWO, Shop

NAMED = [{"id": "a", "features": {"price": 2, "title": "red boots", "look": [0.1, 0.2]}}, {"id": "b"}]
REQUESTS = [(TWO, None), (TWO, {"hour": 9}), (NAMED, {"device": "phone", "look": [0.3, 0.4]})]
ONLY_PAGES = """
import pickle, sys
from random import Random
from msgspec import json
from denband.features.offer import Candidate, Offer
from denband.machine_code import Cache
from denband.models.registry import scorer_from_state
from denband.models.sharing.blend import Blend
from denband.selection.selecting import select
from denband.serving.warming.exercises import CHOOSING, EXERCISES, SCORING

EXERCISES[CHOOSING](), EXERCISES[SCORING]()
Cache.load_overload = lambda cache, *_: sys.exit(f"a page would compile {cache._name}")
for state, candidates, context in pickle.load(sys.stdin.buffer):
    scorer = scorer_from_state(state)
    blend = Blend("", scorer, scorer, 0.5)
    scored = blend.score(Offer(json.decode(candidates, type=list[Candidate]), context), Random())
    blend.expected(scored.means, 1)
    select(scored.scores, Random(), 2, 0.1)
"""


def test_pages_and_rewards_are_taken_while_compiling_and_learned_afterwards(tmp_path):
    warming.warm_up()
    (cache := tmp_path / "denband").mkdir()
    for file in writable_folder().glob("denband.*"):
        # One small function is missing, which stands for them all.
        if ".shifted-" not in file.name:
            (cache / file.name).symlink_to(file)
    replica = Replica(tmp_path, NUMBA_CACHE_DIR=str(tmp_path))

    def is_alive():
        with suppress(httpx.TransportError):
            return http.get("/healthz").is_success

    # As if another worker were compiling, which then dies.
    with (cache / f"{CHOOSING}.lock").open("w") as lock, replica.http() as http:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            replica.launch()
            eventually(is_alive, 100)
            shop = Shop(http, "home")
            for _ in range(5):
                assert shop.reward(shop.recommend(NAMED), 1) == "accepted"
            assert "being compiled" in http.get("/readyz").json()["detail"]
            assert not list(cache.glob("*.shifted-*"))
            lock.close()
            replica.ready()
            eventually(lambda: shop.group()["learned"] == 5)
        finally:
            replica.stop()
    assert list(cache.glob("*.shifted-*"))


async def test_only_work_that_needs_missing_code_waits_for_it(store, monkeypatch):
    await (other := Worker(store)).manager.configure("home", {"sharing": False})
    await other.teach([1, 0], group="taught")
    worker, pending = Worker(store), {SCORING: Future(), "learning-lists": Future()}
    monkeypatch.setattr(warming, "_pending", pending)
    await worker.answer([1, 0])
    page, learning = asyncio.create_task(worker.recommend(group="taught")), asyncio.create_task(worker.learn())
    assert not (await asyncio.wait([page, learning], timeout=0.2))[0]
    del pending[SCORING]
    assert (await page).ranking[0].mean
    assert not learning.done()
    pending.clear()
    assert (await learning).learned == 2


def test_code_that_is_compiled_just_as_a_failure_is_looked_for_is_no_failure(monkeypatch):
    (compiled := Future()).set_result(None)
    monkeypatch.setattr(warming, "_pending", {SCORING: compiled})
    warming.raise_if_failed()
    (failed := Future()).set_exception(UnavailableError("no compiler"))
    warming._pending["learning-lists"] = failed
    with pytest.raises(UnavailableError, match="no compiler"):
        warming.raise_if_failed()


async def test_a_worker_whose_compiling_fails_says_so_and_loses_nothing(store, monkeypatch, tmp_path):
    await (healthy := Worker(store)).teach([1, 0])
    broken = Worker(store)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "false")
        patch.setattr(warming, "_runs_from_cache", lambda name: False)
        patch.setattr(warming, "_pending", {SCORING: Future()})
        patch.setitem(warming.EXERCISES, SCORING, lambda: 1 / 0)
        patch.setattr("denband.serving.train.membership.LEASE_SECONDS", 0.6)
        async with broken.running():
            page = asyncio.create_task(broken.recommend())
            await asyncio.to_thread(warming._compile, [SCORING], tmp_path / "lock")
            assert (await page).recorded
            attached = await broken.rewarder.attach(page.result().decision_id, None, 1.0)
            (receipt,) = await broken.confirmer.learned([attached])
            assert receipt.status == "accepted"
            assert "could not be compiled (ZeroDivisionError)" in receipt.reason
            for call in readiness(broken), broken.inspector.group(PLACEMENT, "default", timeline=True):
                with pytest.raises(UnavailableError, match="could not be compiled"):
                    await call

            async def has_all_groups():
                await healthy.membership.renew()
                return len(healthy.membership.workers) == 1

            await eventually_async(has_all_groups)
    assert (await healthy.learn()).learned == 3


def test_the_code_that_is_compiled_first_ranks_for_any_taught_model():
    cases = []
    for policy, (candidates, context) in product(POLICY_NAMES, REQUESTS):
        offer, model = Offer(json.decode(json.encode(candidates), type=list[Candidate]), context), new_model(policy, {})
        model.learn([Observation.of(offer, turn % 2, turn % 3, float(turn % 2)) for turn in range(60)])
        cases.append((model.scorer().state(), json.encode(candidates), context))
    subprocess.run([sys.executable, "-c", ONLY_PAGES], input=pickle.dumps(cases), check=True)


@pytest.mark.parametrize("python", ["false", "no-such-program"])
def test_the_service_compiles_by_itself_if_its_child_dies_or_cannot_start(python, tmp_path, monkeypatch):
    compiled, done = [], Future()
    monkeypatch.setattr(sys, "executable", python)
    monkeypatch.setattr(warming, "_runs_from_cache", lambda name: False)
    monkeypatch.setattr(warming, "_pending", {SCORING: done})
    monkeypatch.setitem(warming.EXERCISES, SCORING, lambda: compiled.append(SCORING))
    warming._compile([SCORING], tmp_path / "lock")
    assert (compiled, done.result(0), warming.is_compiling()) == ([SCORING], None, False)
