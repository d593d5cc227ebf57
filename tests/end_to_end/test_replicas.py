"""Several replicas on one store."""

import signal
from concurrent.futures import ThreadPoolExecutor
from random import Random
from threading import Barrier

import pytest

from loadtest.servers.connection import Connection
from loadtest.servers.processes import RedisServer, Replica
from tests.support.shop import TWO, Shop


def sent_at_once(rewards, urls):
    """For each reward, the status that each of these addresses answered it with."""
    together = Barrier(len(urls), timeout=60)

    def send_all(url):
        with Connection(url) as connection:
            for reward in rewards:
                together.wait()
                yield connection.call("POST", "/feedback", reward).json()["status"]

    with ThreadPoolExecutor(len(urls)) as pool:
        return zip(*pool.map(list, map(send_all, urls)), strict=True)


@pytest.mark.parametrize("kind", ["redis", "sqlite"])
def test_rewards_sent_four_times_at_once_are_learned_once_and_survive_a_restart(tmp_path, kind):
    with RedisServer(tmp_path, "--appendonly", "yes") as redis:
        url = redis.url if kind == "redis" else None
        with (
            Replica(tmp_path, url) as first,
            Replica(tmp_path, url) as second,
            first.http() as a,
            second.http() as b,
        ):
            shops = [Shop(a, "home"), Shop(b, "home")]
            decisions = [
                shops[turn % 2].recommend(decision_id=f"own-{turn}" if turn % 3 else None) for turn in range(501)
            ]
            rewards = [{"decision_id": decisions[turn]["decision_id"], "reward": turn % 5} for turn in range(500)]
            for statuses in sent_at_once(rewards, [first.url, second.url] * 2):
                assert sorted(statuses) == ["accepted"] + ["duplicate"] * 3
            assert shops[0].reward(decisions[0], 0, wait=True) == "duplicate"
            before, ranking = shops[0].group(), shops[0].recommend(deferred=True)["ranking"]
            assert (before["learned"], before["waiting"], before["mean_reward"]) == (500, 1, 2)

            for server in (first, second, redis):
                server.stop(signal.SIGKILL)
            redis.start(), second.start()
            assert shops[1].group() == before | {"decisions": 502, "waiting": 2}
            assert shops[1].recommend(deferred=True)["ranking"] == ranking
            assert shops[1].reward(decisions[500], 2, wait=True) == "learned"


def test_a_caller_that_sends_only_clicks_gets_unbiased_means_and_no_change_point(http, placement):
    shop, rng, rate, rounds = Shop(http, placement), Random(3), 0.2, 3_000
    shop.configure(reward_window_seconds=2)
    clicks = 0
    for _ in range(rounds):
        decision = shop.recommend(TWO[:1])
        if rng.random() < rate:
            clicks += shop.reward(decision, 1) == "accepted"
    group = shop.settled()
    assert (group["learned"], group["mean_reward"], group["change_points"]) == (rounds, clicks / rounds, [])
    assert shop.recommend(TWO[:1])["ranking"][0]["mean"] == pytest.approx(rate, abs=0.03)


def test_a_change_of_taste_is_announced_with_its_time_and_features(http, placement):
    shop, rng = Shop(http, placement), Random(4)
    for turn in range(650):
        liked = "red" if turn < 250 else "blue"
        decision = shop.recommend(
            [{"id": colour, "features": {"colour": colour}} for colour in ("red", "blue", "grey")]
        )
        shop.reward(decision, (decision["arm"] == liked) + rng.gauss(0, 0.1), wait=True)
    assert decision["arm"] == "blue"
    group = shop.group(timeline=True)
    change = group["change_points"][0]
    assert 245 <= change["began_at"] <= change["detected_at"] < 600
    assert group["timeline"][0]["start"] < change["began"] <= change["time"]
    assert "red" in change["description"] or "blue rose" in change["description"]
    assert sum(period["rewards"] for period in group["timeline"]) == 650
