import gc
from unittest import mock
from uuid import uuid4

import pytest

from denband import Client
from denband.store.opening import open_store
from loadtest.servers import topologies
from loadtest.servers.processes import RedisServer, Replica

# Most of a test run's objects are modules and collected tests, which the collector would walk again and again.
gc.set_threshold(50_000, 20, 100)


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that none of them is left to run alone at the end."""
    items.sort(key=lambda item: item.path.parent.name != "loadtest")


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def restoring_without_waiting():
    """The workers in a test's own process follow a restore when the test tells them to."""
    with mock.patch("denband.serving.backup.restoring.PROPAGATION_SECONDS", 0):
        yield


@pytest.fixture
def fresh_pools(monkeypatch):
    """Every page looks at the pool and waits for the answer."""
    for name, value in {"FRESH": -1, "STALE": -1, "RETRY": -1, "PATIENCE": 5}.items():
        monkeypatch.setattr(f"denband.serving.sharing.following.{name}_SECONDS", value)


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


@pytest.fixture(scope="module")
def modules_replica(tmp_path_factory):
    with Replica(tmp_path_factory.mktemp("module")) as running:
        yield running


@pytest.fixture
def empty_replica(modules_replica):
    """A service on SQLite that has no placement. Emptying one is far quicker than starting one."""
    with Client(modules_replica.url) as client:
        for name in client.placements():
            client.forget_placement(name)
    return modules_replica


@pytest.fixture
def http(replica):
    with replica.http() as client:
        yield client


@pytest.fixture
def placement():
    return uuid4().hex
