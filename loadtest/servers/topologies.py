"""Redis Cluster and Sentinel, made of real servers on loopback."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis

from loadtest.servers.processes import RedisServer, eventually, free_port

SLOTS = 16_384
QUICK_SYNC = ("--repl-diskless-sync-delay", 0)


def _server(directory: Path, name: str, *options: object) -> RedisServer:
    (directory / name).mkdir()
    return RedisServer(directory / name, *QUICK_SYNC, *options)


class Cluster:
    def __init__(self, nodes: list[RedisServer]) -> None:
        self.nodes, self.url = nodes, nodes[0].url
        self.ids = {node: node.call("CLUSTER", "MYID") for node in nodes}

    def owner(self, slot: int) -> RedisServer:
        ranges = next(node for node in self.nodes if node.is_ready()).call("CLUSTER", "SLOTS")
        port = next(primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def move(self, slot: int) -> None:
        """Hand a slot to the next shard a few keys at a time, as `redis-cli --cluster reshard` does."""
        source = self.owner(slot)
        target = self.nodes[(self.nodes.index(source) + 1) % len(self.nodes)]
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", self.ids[source])
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", self.ids[target])
        while keys := source.call("CLUSTER", "GETKEYSINSLOT", slot, 3):
            source.call("MIGRATE", "127.0.0.1", target.port, "", 0, 10_000, "KEYS", *keys)
        for node in dict.fromkeys((target, source, *self.nodes)):
            node.call("CLUSTER", "SETSLOT", slot, "NODE", self.ids[target])

    @contextmanager
    def resharding(self, slots: list[int]) -> Iterator[None]:
        """Keeps moving these slots from shard to shard."""
        stopping = threading.Event()

        def move() -> None:
            while True:
                for slot in slots:
                    self.move(slot)
                if stopping.wait(0.02):
                    return

        mover = threading.Thread(target=move)
        mover.start()
        try:
            yield
        finally:
            stopping.set()
            mover.join()


@contextmanager
def cluster(directory: Path, shards: int = 3, replicas: bool = False, node_timeout: int = 15_000) -> Iterator[Cluster]:
    with ExitStack() as stack:
        buses = [free_port() for _ in range(shards * (1 + replicas))]
        options = "--cluster-enabled", "yes", "--cluster-node-timeout", node_timeout, "--cluster-port"
        nodes = [stack.enter_context(_server(directory, f"node-{bus}", *options, bus)) for bus in buses]
        made = Cluster(nodes)
        for index, node in enumerate(nodes[:shards]):
            node.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            node.call("CLUSTER", "ADDSLOTSRANGE", SLOTS * index // shards, SLOTS * (index + 1) // shards - 1)
        for index, node in enumerate(nodes):
            for other, bus in zip(nodes[:index], buses, strict=False):
                node.call("CLUSTER", "MEET", "127.0.0.1", other.port, bus)
        eventually(lambda: all(b"cluster_state:ok" in node.call("CLUSTER", "INFO") for node in nodes))
        for primary, replica in zip(nodes, nodes[shards:], strict=False):
            replica.call("CLUSTER", "REPLICATE", made.ids[primary])
        if replicas:
            eventually(lambda: all(map(_in_step, nodes[shards:])))
            eventually(lambda: all(len(each) == 4 for node in nodes for each in node.call("CLUSTER", "SLOTS")))
        yield made


class Sentinel(RedisServer):
    """Watches a primary and its replicas."""

    def __init__(self, directory: Path, primary: RedisServer, replicas: list[RedisServer]) -> None:
        super().__init__(directory)
        self.primary, self.replicas = primary, replicas
        # The first address is dead, as a sentinel may be.
        self.url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{self.port}/shop/1"
        settings = directory / "sentinel.conf"
        settings.write_text(
            f"bind 127.0.0.1\nport {self.port}\nsentinel monitor shop 127.0.0.1 {primary.port} 1\n"
            "sentinel down-after-milliseconds shop 2000\nsentinel failover-timeout shop 5000\n"
        )
        self.command = ["redis-server", str(settings), "--sentinel"]

    def is_ready(self) -> bool:
        with suppress(redis.RedisError), self.client() as client:
            links = [each["master-link-status"] for each in client.sentinel_slaves("shop")]
            return links == ["ok"] * len(self.replicas)
        return False

    def current_primary(self) -> RedisServer:
        with self.client() as client:
            _, port = client.sentinel_get_master_addr_by_name("shop")
        return next(server for server in (self.primary, *self.replicas) if server.port == port)

    def begins_failover(self) -> bool:
        """Ask for a planned failover. A sentinel refuses while it has no fresh word from a replica."""
        with suppress(redis.RedisError):
            return bool(self.call("SENTINEL", "FAILOVER", "shop"))
        return False


@contextmanager
def replicated(directory: Path, replicas: int = 1) -> Iterator[tuple[RedisServer, list[RedisServer]]]:
    """A primary, and the list of its replicas."""
    with ExitStack() as stack:
        primary = stack.enter_context(_server(directory, "primary"))
        following = "--replicaof", "127.0.0.1", primary.port
        servers = [stack.enter_context(_server(directory, f"replica-{n}", *following)) for n in range(replicas)]
        eventually(lambda: all(map(_in_step, servers)) and _online_replicas(primary) == replicas)
        yield primary, servers


@contextmanager
def sentinel(directory: Path, replicas: int = 1) -> Iterator[Sentinel]:
    with replicated(directory, replicas) as (primary, servers), Sentinel(directory, primary, servers) as watching:
        yield watching


def _online_replicas(primary: RedisServer) -> int:
    """A replica says that its link is up before the primary counts it."""
    listed = [value for value in primary.call("INFO", "replication").values() if isinstance(value, dict)]
    return sum(replica.get("state") == "online" for replica in listed)


def _in_step(replica: RedisServer) -> bool:
    return replica.call("INFO").get("master_link_status") == "up"
