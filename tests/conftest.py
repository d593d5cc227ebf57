from uuid import uuid4

import pytest

from denband.store.opening import open_store
from loadtest.servers import topologies
from loadtest.servers.processes import RedisServer, Replica


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def own_redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with topologies.cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def empty_cluster(cluster):
    for node in cluster.nodes:
        node.call("FLUSHALL")
    return cluster


@pytest.fixture(params=["redis", "sqlite"])
async def store(request, tmp_path):
    """An empty store of each kind. A test may also ask for "cluster"."""
    server = {"redis": "own_redis", "cluster": "empty_cluster", "sqlite": None}[request.param]
    url = request.getfixturevalue(server).url if server else None
    opened = open_store(url, tmp_path, patience=5)
    yield opened
    await opened.aclose()


@pytest.fixture(scope="session")
def replica(tmp_path_factory, redis_server):
    """One service on Redis that tests share. Each keeps to its own `placement`."""
    with Replica(tmp_path_factory.mktemp("replica"), redis_server.url) as running:
        yield running


@pytest.fixture
def http(replica):
    with replica.http() as client:
        yield client


@pytest.fixture
def placement():
    return uuid4().hex
