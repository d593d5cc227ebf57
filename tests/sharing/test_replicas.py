"""Sharing between running replicas, with nothing but their background work to bring it about."""

from loadtest.servers.processes import Replica, eventually
from tests.support.shop import Shop

ARMS = ["boots", "cap"]


def test_what_one_replicas_group_learns_reaches_the_others_until_it_is_forgotten(
    replica, redis_server, placement, tmp_path
):
    with Replica(tmp_path, redis_server.url) as other, replica.http() as http, other.http() as other_http:
        shop, other_shop = Shop(http, placement), Shop(other_http, placement)

        def lead_of_cap():
            answer = other_shop.recommend(ARMS, group="new", deferred=True)
            means = {ranked["id"]: ranked["mean"] for ranked in answer["ranking"]}
            return means["cap"] - means["boots"]

        for arm in ARMS * 10:
            shop.reward(shop.recommend([arm], group="us"), arm == "cap", wait=True)
        eventually(lambda: lead_of_cap() > 0.1)
        http.delete("/groups/us", params={"placement": placement}).raise_for_status()
        assert lead_of_cap() == 0
