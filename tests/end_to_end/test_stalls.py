"""One caller's costly requests leave the service to the others. loadtest/stalls.py measures how well."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from loadtest.servers.processes import Replica, eventually
from tests.support.shop import Shop


def named(rng, width):
    return {f"f{place}": value for place, value in enumerate(rng.integers(10, size=width).tolist())}


def register(shop, items):
    shop.http.put(f"/placements/{shop.placement}/items", json=items).raise_for_status()


def health_during(replica, work):
    """The work's result, and the longest wait for /healthz meanwhile as a share of the work's time."""
    began, longest = time.monotonic(), 0.0
    with ThreadPoolExecutor(1) as pool, replica.http() as http:
        working = pool.submit(work)
        while not working.done():
            asked = time.monotonic()
            http.get("/healthz").raise_for_status()
            longest = max(longest, time.monotonic() - asked)
            time.sleep(0.01)
    return working.result(), longest / (time.monotonic() - began)


def test_thousands_of_embeddings_are_fetched_once_with_the_default_patience(tmp_path, own_redis):
    embeddings = np.random.default_rng(0).uniform(-1, 1, (5_000, 768)).round(2)
    with Replica(tmp_path, own_redis.url, patient=False) as replica, replica.http() as http:
        shop = Shop(http, "embedded")
        for start in range(0, 5_000, 1_000):
            register(shop, {str(arm): embeddings[arm].tolist() for arm in range(start, start + 1_000)})
        # A busy test machine may still cost a page its patience.
        eventually(lambda: shop.recommend(list(range(5_000)))["recorded"], 30)
        sent = own_redis.call("INFO", "stats")["total_net_output_bytes"]
        shop.recommend(list(range(5_000)))
        assert own_redis.call("INFO", "stats")["total_net_output_bytes"] - sent < embeddings.nbytes / 100


def test_the_service_answers_while_it_learns_the_widest_slates(replica, http, placement):
    shop, rng = Shop(http, placement), np.random.default_rng(0)
    register(shop, {str(arm): named(rng, 1_024) for arm in range(100)})
    slate = {"candidates": list(range(100)), "rewards": [1, 0] * 50, "context": named(rng, 127)}

    def learn():
        http.post(f"/placements/{placement}/history", json={"decisions": [slate]}).raise_for_status()
        eventually(lambda: shop.group()["learned"] == 100, 120, poll_seconds=0.1)

    _, longest_share = health_during(replica, learn)
    assert longest_share < 0.4


def test_the_service_answers_while_it_explains_the_longest_ranking(replica, http, placement):
    shop, rng = Shop(http, placement), np.random.default_rng(0)
    candidates = [{"id": arm, "features": named(rng, 48)} for arm in range(10_000)]
    context = named(rng, 127)
    for reward in (0, 1, 0):
        shop.reward(shop.recommend(candidates[:3], context=context), reward, wait=True)

    answer, longest_share = health_during(
        replica, lambda: shop.recommend(candidates, context=context, count=100, explain=True)
    )
    assert [bool(ranked["explanation"]["features"]) for ranked in answer["ranking"]] == [True] * 100
    assert longest_share < 0.4


@pytest.mark.parametrize("keep_candidates", [False, True])
@pytest.mark.parametrize("own_id", [False, True])
@pytest.mark.parametrize(
    ("context", "context_bytes", "count"),
    [({"taste": [0.5] * 1_536}, 4 * 1_536, 20), ({"text": "x" * 2**20}, 2**20, 100)],
    ids=["numbers", "text"],
)
def test_a_context_is_stored_once_for_a_decision(
    redis_server, http, placement, context, context_bytes, count, own_id, keep_candidates
):
    shop = Shop(http, placement)
    shop.configure(keep_candidates=keep_candidates)
    shop.recommend(["first"])
    with redis_server.client() as redis:

        def sizes():
            return {key: redis.memory_usage(key, samples=0) or 0 for key in redis.scan_iter(count=1_000)}

        before = sizes()
        fields = {"decision_id": placement} if own_id else {}
        assert shop.recommend(list(range(2 * count)), context=context, count=count, **fields)["recorded"]
        grown = sum(max(size - before.get(key, 0), 0) for key, size in sizes().items())
    # The claim on an own id has a copy of a small decision. Redis rounds sizes up, and the arms take room too.
    assert context_bytes < grown < 1.5 * context_bytes + 20_000
