"""With default settings, a failover loses no confirmed write, and a lost replica does not stop writes for long."""

import asyncio
from contextlib import asynccontextmanager
from itertools import count

import pytest
from redis.crc import key_slot

from denband.errors import UnavailableError
from denband.store import operations as op
from denband.store.redis.replicas import GRACE_POLLS, LAG_POLLS, Replicas
from loadtest.servers import topologies
from loadtest.servers.processes import RedisServer, eventually, eventually_async
from tests.support.stores import KEY, OTHER, opened, until_available


class Writers:
    """Callers that each send a write until it is confirmed, or is found to be there already, as rewards are sent."""

    def __init__(self, store):
        self.confirmed = set()
        self._store, self._numbers = store, count()

    async def write_forever(self):
        for number in self._numbers:
            member = number.to_bytes(4)
            transaction = [op.require_count(KEY, member, op.after(member), 0), op.add(KEY, [member])]
            await until_available(lambda transaction=transaction: self._store.run(transaction, durable=True))
            self.confirmed.add(member)
            await asyncio.sleep(0.002)

    async def confirm(self, more):
        goal = len(self.confirmed) + more

        async def reached():
            return len(self.confirmed) >= goal

        await eventually_async(reached, 60)


@asynccontextmanager
async def losing_nothing(url):
    async with opened(url) as store:
        writers = Writers(store)
        tasks = [asyncio.create_task(writers.write_forever()) for _ in range(4)]
        try:
            await writers.confirm(50)
            yield store
            await writers.confirm(200)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
    # A new connection cannot be to the old primary.
    async with opened(url) as store:
        (kept,) = await until_available(lambda: store.read(op.members(KEY)))
    assert writers.confirmed - set(kept) == set()


async def in_thread(check):
    await asyncio.to_thread(eventually, check, 60)


def durable_write(store):
    return store.run([op.put(KEY, b"a")], durable=True)


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("planned", [True, False], ids=["planned", "unplanned"])
async def test_a_sentinel_failover_loses_nothing(tmp_path, planned, replicas):
    with topologies.sentinel(tmp_path, replicas) as sentinel:
        async with losing_nothing(sentinel.url) as store:
            if planned:
                await in_thread(sentinel.begins_failover)
            else:
                sentinel.primary.stop()
            await in_thread(lambda: sentinel.current_primary() is not sentinel.primary)
            # The old primary takes writes for ten more seconds. A page's must not go there.
            await asyncio.sleep(0.5)
            await until_available(lambda: store.run([op.put(OTHER, b"page")], urgent=True))
            with sentinel.current_primary().client() as client:
                client.select(1)
                assert client.get(OTHER) == b"page"


@pytest.mark.parametrize("how", ["planned", "takeover", "unplanned"])
async def test_a_cluster_failover_loses_nothing(tmp_path, how):
    with topologies.cluster(tmp_path, replicas=True, node_timeout=2_000) as cluster:
        primary = cluster.owner(key_slot(KEY))
        replica = cluster.nodes[cluster.nodes.index(primary) + 3]
        async with losing_nothing(replica.url):
            if how == "unplanned":
                primary.stop()
            else:
                replica.call("CLUSTER", "FAILOVER", *(["TAKEOVER"] if how == "takeover" else []))
            await in_thread(lambda: replica.call("INFO")["role"] == "master")


async def test_a_primary_whose_replica_was_promoted_confirms_nothing_that_only_another_has(tmp_path):
    with topologies.replicated(tmp_path, 2) as (primary, replicas):
        async with opened(primary.url) as store:
            await until_available(lambda: durable_write(store))
            replicas[0].call("REPLICAOF", "NO", "ONE")
            with pytest.raises(UnavailableError, match="only 1 of 2"):
                await durable_write(store)


async def test_a_worker_that_starts_just_after_a_promotion_confirms_nothing_on_the_old_primary(tmp_path):
    with topologies.sentinel(tmp_path) as sentinel:
        # As another sentinel would, unknown to this one.
        sentinel.replicas[0].call("REPLICAOF", "NO", "ONE")
        async with opened(sentinel.url) as store:
            with pytest.raises(UnavailableError, match="only 0 of 1"):
                await durable_write(store)


async def test_a_hung_replica_delays_no_page_and_confirmations_only_briefly(tmp_path):
    with topologies.replicated(tmp_path) as (primary, (replica,)):
        async with opened(primary.url) as store, opened(primary.url + "?wait_replicas=0") as careless:
            await until_available(lambda: durable_write(store))
            with replica.paused():
                await careless.run([op.put(OTHER, b"unconfirmed")], durable=True)
                # A refusal, such as a reward's `duplicate`, rests on what the replica does not have.
                refused = store.run([op.require_value(OTHER, None), op.put(OTHER, b"again")], durable=True)
                assert await store.run([op.put(KEY, b"page")], urgent=True) == []
                assert not refused.done()
                with pytest.raises(UnavailableError, match="only 0 of 1"):
                    await refused
                await until_available(lambda: durable_write(store), 15)


@pytest.mark.parametrize("watched", [False, True], ids=["plain", "sentinel"])
async def test_a_replica_that_is_gone_is_given_up(tmp_path, watched):
    with topologies.sentinel(tmp_path) as sentinel:
        async with opened(sentinel.url if watched else sentinel.primary.url) as store:
            await until_available(lambda: durable_write(store))
            sentinel.replicas[0].stop()
            await until_available(lambda: durable_write(store), 15)


async def test_a_replica_in_its_first_sync_is_not_waited_for(tmp_path):
    with (
        RedisServer(tmp_path, "--repl-diskless-sync-delay", 60) as primary,
        RedisServer(tmp_path, "--replicaof", "127.0.0.1", primary.port),
    ):
        eventually(lambda: primary.call("INFO")["connected_slaves"])
        async with opened(primary.url) as store:
            assert await durable_write(store) == []


async def test_a_full_primary_still_confirms_what_was_read_on_its_replica(tmp_path):
    with topologies.replicated(tmp_path) as (primary, (replica,)):
        async with opened(primary.url) as store:
            await until_available(lambda: durable_write(store))
            primary.call("CONFIG", "SET", "maxmemory", 1)
            assert await store.run([op.get(KEY)], durable=True) == [b"a"]
            with replica.paused(), pytest.raises(UnavailableError, match="only 0 of 1"):
                await store.run([op.get(KEY)], durable=True)


async def test_with_no_replica_nothing_is_waited_for(own_redis):
    async with opened(own_redis.url) as store:
        await durable_write(store)
    assert "cmdstat_wait" not in own_redis.call("INFO", "commandstats")
    assert own_redis.call("KEYS", "*") == [KEY]


async def test_a_refused_wait_gives_the_reason_and_the_cure(tmp_path):
    with topologies.replicated(tmp_path) as (primary, _):
        primary.call("ACL", "SETUSER", "default", "-wait")
        async with opened(primary.url) as store:
            with pytest.raises(UnavailableError, match=r"no permissions.*wait.*wait_replicas=0"):
                await durable_write(store)


def info(primary_offset, *replica_offsets):
    replicas = {f"slave{n}": f"state=online,offset={offset},lag=0" for n, offset in enumerate(replica_offsets)}
    return replicas | {"master_repl_offset": str(primary_offset)}


def test_a_replica_that_left_is_needed_for_as_long_as_a_failover_is_suspected():
    replicas = Replicas()
    replicas.observe(info(5, 5, 5), failover_suspected=False)
    for _ in range(5 * GRACE_POLLS):
        replicas.observe(info(5, 5), failover_suspected=True)
    assert replicas.needed == 2
    for _ in range(GRACE_POLLS):
        replicas.observe(info(5, 5), failover_suspected=False)
    assert replicas.needed == 1


def test_a_replica_that_answers_but_stays_far_behind_is_needed_only_once_it_has_caught_up():
    replicas = Replicas()
    for offset in range(100, 140):
        replicas.observe(info(offset, offset - LAG_POLLS - 1), failover_suspected=False)
    assert replicas.needed == 0
    replicas.observe(info(140, 139), failover_suspected=False)
    assert replicas.needed == 1
