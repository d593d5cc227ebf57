from denband.errors import UnavailableError
from denband.serving.admin import exporting
from denband.store import operations as op
from loadtest.servers.processes import Replica, eventually
from tests.support.inprocess import KEYS, Worker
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


async def test_a_decision_that_was_stored_unconfirmed_is_exported_under_the_id_that_its_caller_has(store, monkeypatch):
    worker, run = Worker(store), store.run
    await worker.teach([1])

    async def loses_the_answer(operations, **how):
        outcome = await run(operations, **how)
        if any(operation[:2] == (op.ADD, KEYS.decisions) for operation in operations):
            raise UnavailableError("no answer in time")
        return outcome

    monkeypatch.setattr(store, "run", loses_the_answer)
    answer = await worker.recommend()
    assert (answer.recorded, await worker.reward(answer, 1)) == (False, "accepted")
    await worker.learn()
    lines = exporting.lines(store, worker.placements.salt, await worker.inspector.summaries(), 0)
    assert answer.decision_id.encode() in b"".join([part async for part in lines])
