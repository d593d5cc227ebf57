"""Replicas with default settings, and their store, in a folder of their own."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from loadtest.servers import topologies
from loadtest.servers.processes import RedisServer, Replica

STORES = ("redis", "sqlite")
DURABLE = ("--appendonly", "yes", "--appendfsync", "always")


@dataclass
class Deployment:
    directory: Path
    redis_url: str | None = None
    redis: RedisServer | None = None
    sentinel: topologies.Sentinel | None = None
    replicas: list[Replica] = field(default_factory=list)

    @property
    def url(self) -> str:
        return self.replicas[0].url

    def process_ids(self) -> list[int]:
        """Those of the replicas, and then that of a single Redis."""
        return [server.process.pid for server in (*self.replicas, self.redis) if server]


@contextmanager
def deployed(store: str, workers: Sequence[int] = (1,), durable: bool = False) -> Iterator[Deployment]:
    """`store` is `redis`, `sentinel` or `sqlite`. There is a replica for each number of `workers`."""
    with ExitStack() as stack:
        made = Deployment(Path(stack.enter_context(TemporaryDirectory())))
        if store == "redis":
            made.redis = stack.enter_context(RedisServer(made.directory, *(DURABLE if durable else ())))
            made.redis_url = made.redis.url
        elif store == "sentinel":
            made.sentinel = stack.enter_context(topologies.sentinel(made.directory))
            made.redis_url = made.sentinel.url
        for count in workers:
            replica = Replica(made.directory, made.redis_url, count, patient=False)
            made.replicas.append(stack.enter_context(replica))
        yield made
