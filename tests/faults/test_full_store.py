"""A full store is plain to see, and can be emptied without new traffic."""

from loadtest.servers.processes import Replica, eventually
from tests.support.shop import Shop


def test_a_full_redis_is_reported_and_lowering_retention_frees_it(own_redis, tmp_path, placement):
    def used():
        return own_redis.call("INFO", "memory")["used_memory"]

    def status():
        return http.get("/readyz").json()["status"]

    with Replica(tmp_path, own_redis.url) as replica, replica.http() as http:
        shop, empty = Shop(http, placement), used()
        past = [
            {"candidates": ["a"], "context": {"note": "x" * 10_000}, "rewards": [number % 2]} for number in range(1_000)
        ]
        http.post(f"/placements/{placement}/history", json={"decisions": past}).raise_for_status()
        shop.settled()
        own_redis.call("CONFIG", "SET", "maxmemory", (empty + used()) // 2)

        eventually(lambda: status() == "degraded")
        assert not shop.recommend()["recorded"]
        assert "denband_store_writable 0.0" in http.get("/metrics").text
        assert "lower retention_megabytes" in replica.log.read_text()

        shop.configure(retention_megabytes=0.1)
        eventually(lambda: status() == "ok")
        assert shop.recommend()["recorded"]
        assert shop.group()["learned"] == 1_000
        assert "recorded again" in replica.log.read_text()


def test_a_redis_that_is_full_of_waiting_decisions_empties_by_itself(own_redis, tmp_path, placement):
    with Replica(tmp_path, own_redis.url) as replica, replica.http() as http:
        shop = Shop(http, placement)
        shop.configure(reward_window_seconds=5, retention_megabytes=0.1)
        own_redis.call("CONFIG", "SET", "maxmemory", own_redis.call("INFO", "memory")["used_memory"] + 3 * 2**20)
        eventually(lambda: not shop.recommend(context={"note": "x" * 40_000})["recorded"], poll_seconds=0)
        eventually(lambda: http.get("/readyz").json()["status"] == "degraded")
        eventually(lambda: shop.group()["waiting"] == 0 and shop.recommend()["recorded"], 90, poll_seconds=0.5)
