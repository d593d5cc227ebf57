from loadtest.servers.processes import Replica, eventually
from tests.support.shop import Shop


def test_the_reward_of_a_decision_that_the_store_lost_is_not_a_duplicate(own_redis, tmp_path, placement):
    with Replica(tmp_path, own_redis.url) as replica, replica.http() as http:
        shop = Shop(http, placement)
        learned = shop.recommend()
        shop.reward(learned, 1, wait=True)
        own_redis.call("SAVE")
        lost = shop.recommend()
        own_redis.stop()
        own_redis.start()
        eventually(lambda: shop.tell(learned, 1).status_code == 202)
        # Later decisions that are learned must not hide the gap.
        later = shop.recommend()
        assert shop.reward(later, 1, wait=True) == "learned"
        assert [shop.reward(learned, 1), shop.reward(later, 1)] == ["duplicate"] * 2
        assert shop.tell(lost, 1).status_code == 404
