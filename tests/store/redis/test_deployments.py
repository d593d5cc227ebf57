"""Resharding, failovers with `wait_replicas`, TLS, ACLs and URLs."""

import asyncio
import inspect

import pytest
import trustme
from redis.crc import key_slot

from denband.errors import InvalidInputError, UnavailableError
from denband.serving.state import keys as layout
from denband.store import operations as op
from denband.store.opening import open_store
from loadtest.chaos.audit import equals_undisturbed
from loadtest.servers import topologies
from loadtest.servers.processes import RedisServer, eventually, free_port
from tests.store import test_contract as contract
from tests.support.inprocess import KEYS, PLACEMENT, Worker
from tests.support.stores import KEY, opened, until_available


async def test_a_transaction_that_empties_a_key_is_whole_while_its_slot_is_leaving(cluster):
    slot = key_slot(KEY)
    source = cluster.owner(slot)
    target = next(node for node in cluster.nodes if node is not source)
    async with opened(cluster.url) as store:
        await store.run([op.delete(KEY), op.add(KEY, [b"old"])])
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", cluster.ids[target])
        replacing = store.run([op.remove(KEY, [b"old"]), op.add(KEY, [b"new"]), op.members(KEY), op.delete(KEY)])
        await asyncio.sleep(0.1)
        source.call("CLUSTER", "SETSLOT", slot, "STABLE")
        assert await replacing == [[b"new"]]


async def test_groups_spread_over_the_shards_and_learn_while_they_move(cluster):
    groups = [f"group-{n}" for n in range(30)]
    slots = [key_slot(layout.keys_named(PLACEMENT, group).header) for group in groups]
    assert {cluster.owner(slot) for slot in slots} == set(cluster.nodes)
    addresses = ",".join(f"127.0.0.1:{port}" for port in (free_port(), cluster.nodes[1].port))
    async with opened(f"redis+cluster://{addresses}") as store:
        worker = Worker(store)
        await worker.manager.configure(PLACEMENT, {"policy": "linucb"})
        with cluster.resharding(slots[:4]):
            for _ in range(6):
                views = await asyncio.gather(*(worker.teach([0, 1], group) for group in groups))
        assert {(view.learned, view.waiting) for view in views} == {(12, 0)}
        assert all([await equals_undisturbed(worker, PLACEMENT, group) for group in groups[:4]])


async def test_a_cluster_that_was_down_at_the_start_is_recognised(tmp_path):
    with topologies.cluster(tmp_path, shards=1) as cluster:
        cluster.nodes[0].stop()
        async with opened(cluster.url) as store:
            with pytest.raises(UnavailableError):
                await store.read(op.get(KEY))
            cluster.nodes[0].start()
            await until_available(lambda: asyncio.gather(*(store.read(op.count(key)) for key in layout.SCHEDULES)))


async def assert_a_failover_keeps_what_was_accepted(url, fail):
    async with opened(url + "?wait_replicas=1") as waiting, opened(url) as plain:
        await plain.read(op.get(KEYS.header))
        worker = Worker(waiting)
        await until_available(lambda: worker.manager.configure(PLACEMENT, {"policy": "linucb"}))
        await worker.answer([1] * 50)
        fail()
        assert (await until_available(worker.learn)).learned == 50
        await until_available(lambda: plain.read(op.get(KEYS.header)))
        assert (await Worker(plain).teach([1])).learned == 51
        for name, promise in inspect.getmembers(contract, inspect.iscoroutinefunction):
            if name.startswith("test_"):
                await plain.run([op.delete(contract.KEY), op.delete(contract.OTHER)])
                await promise(plain)
        # The new primary has no replica, so a reward cannot be confirmed, not even as a repeat. Pages do not wait.
        decision = await worker.recommend()
        assert decision.recorded
        for _ in range(2):
            with pytest.raises(UnavailableError):
                await worker.reward(decision, 1)


async def test_a_sentinel_failover_keeps_what_was_accepted(tmp_path):
    with topologies.sentinel(tmp_path) as sentinel:
        await assert_a_failover_keeps_what_was_accepted(sentinel.url, sentinel.primary.stop)


async def test_a_cluster_failover_keeps_what_was_accepted(tmp_path):
    with topologies.cluster(tmp_path, replicas=True, node_timeout=2_000) as cluster:
        primary = cluster.owner(key_slot(KEYS.header))
        await assert_a_failover_keeps_what_was_accepted(primary.url, primary.stop)


async def test_a_primary_that_became_a_replica_is_left(own_redis):
    async with opened(own_redis.url) as store:
        await store.run([op.put(KEY, b"a")])
        own_redis.call("REPLICAOF", "127.0.0.1", free_port())
        connections = own_redis.call("INFO")["total_connections_received"]
        with pytest.raises(UnavailableError, match="READONLY"):
            await store.run([op.put(KEY, b"b")])
        await store.read(op.get(KEY))
        assert own_redis.call("INFO")["total_connections_received"] == connections + 2


async def test_eviction_and_lack_of_persistence_are_logged_at_the_start(own_redis, caplog):
    own_redis.call("CONFIG", "SET", "maxmemory-policy", "volatile-lru", "maxmemory", "1gb")
    async with opened(own_redis.url) as store:
        worker = Worker(store)
        async with worker.running():
            assert worker.store_risks == {"eviction", "no_persistence"}
        assert "noeviction" in caplog.text
        assert "appendonly" in caplog.text
        own_redis.call("CONFIG", "SET", "maxmemory-policy", "noeviction", "appendonly", "yes")
        assert await store.risks() == set()


def certified_for(name, tmp_path):
    """A port, the options that make a server speak TLS on it, and the query that makes a client trust it."""
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "server.pem")
    options = "--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"
    return port, options, f"?ssl_ca_certs={tmp_path / 'ca.pem'}"


async def test_tls_and_a_user_with_only_the_documented_rights(tmp_path):
    port, options, trust = certified_for("127.0.0.1", tmp_path)
    with RedisServer(tmp_path, *options) as redis:
        rights = "~denband:* +@read +@write +@scripting +@connection -@dangerous +info +cluster|slots"
        redis.call("ACL", "SETUSER", "shop", "on", ">s3cret/@", *rights.split())
        async with opened(f"rediss://shop:s3cret%2F%40@127.0.0.1:{port}/2{trust}") as store:
            assert (await Worker(store).teach([1, 0])).learned == 2
            assert await store.risks() == {"no_persistence"}
        for url, cause in ((f"shop:wrong-s3cret@127.0.0.1:{port}{trust}", "password"), (f"127.0.0.1:{port}", "verify")):
            async with opened(f"rediss://{url}") as store:
                with pytest.raises(UnavailableError, match=cause) as refusal:
                    await store.read(op.get(KEY))
                assert "s3cret" not in str(refusal.value)


async def test_a_clusters_nodes_are_verified_against_the_urls_host(tmp_path):
    port, options, trust = certified_for("localhost", tmp_path)
    options += "--tls-cluster", "yes", "--tls-ca-cert-file", tmp_path / "ca.pem"
    options += "--cluster-enabled", "yes", "--cluster-port", free_port(), "--cluster-announce-ip", "127.0.0.1"
    with RedisServer(tmp_path, *options) as node:
        node.call("CLUSTER", "ADDSLOTSRANGE", 0, topologies.SLOTS - 1)
        eventually(lambda: b"cluster_state:ok" in node.call("CLUSTER", "INFO"))
        async with opened(f"rediss://localhost:{port}{trust}") as store:
            assert await store.run([op.put(KEY, b"a"), op.get(KEY)]) == [b"a"]
        async with opened(f"rediss://127.0.0.1:{port}{trust}") as store:
            with pytest.raises(UnavailableError, match="mismatch"):
                await store.read(op.get(KEY))


async def test_a_refused_select_gives_the_reason(own_redis):
    own_redis.call("ACL", "SETUSER", "default", "-select")
    async with opened(own_redis.url + "/2") as store:
        with pytest.raises(UnavailableError, match=r"no permissions.*select"):
            await store.read(op.get(KEY))


async def test_sentinel_over_tls_with_passwords(tmp_path):
    port, options, trust = certified_for("127.0.0.1", tmp_path)
    sentinel_port, settings = free_port(), tmp_path / "sentinel.conf"
    settings.write_text(f"sentinel monitor shop 127.0.0.1 {port} 1\nsentinel down-after-milliseconds shop 600000\n")
    sentinel = RedisServer(tmp_path)
    sentinel.command = [
        "redis-server",
        str(settings),
        "--sentinel",
        "--bind",
        "127.0.0.1",
        "--port",
        str(sentinel.port),
    ]
    sentinel.command += map(str, (options[0], sentinel_port, *options[2:]))
    with RedisServer(tmp_path, *options) as redis, sentinel:
        redis.call("CONFIG", "SET", "requirepass", "one")
        sentinel.call("ACL", "SETUSER", "default", ">two")
        async with opened(
            f"rediss+sentinel://:one@127.0.0.1:{sentinel_port}/shop{trust}&sentinel_password=two"
        ) as store:
            assert await until_available(lambda: store.run([op.put(KEY, b"a"), op.get(KEY)])) == [b"a"]


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:6379",
        "http://:s3cret@127.0.0.1",
        "redis://:s3cret@127.0.0.1:port",
        "redis://:s3cret/more@127.0.0.1",
        "redis://:s3cret@127.0.0.1/first",
        "redis://:s3cret@127.0.0.1?wait_replica=1",
        "redis://:s3cret@127.0.0.1?wait_replicas=all",
        "redis+sentinel://:s3cret@127.0.0.1:26379",
        "redis://",
    ],
)
async def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(InvalidInputError, match="--redis-url: must look like") as refusal:
        open_store(url, None, 1)
    assert "s3cret" not in str(refusal.value)
