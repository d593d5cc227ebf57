import subprocess
from contextlib import aclosing

import pytest
from redis.crc import key_slot

from denband.store.opening import open_store
from loadtest.servers import topologies
from loadtest.servers.processes import RedisServer
from tests.support.programs import program


@pytest.fixture(scope="session")
def sentinel(tmp_path_factory):
    with topologies.sentinel(tmp_path_factory.mktemp("sentinel")) as running:
        yield running


@pytest.fixture
def valkey(tmp_path):
    with RedisServer(tmp_path, program=program("valkey-server")) as server:
        yield server


@pytest.fixture
def moving_cluster(cluster):
    with cluster.resharding([key_slot(b"{t}")]):
        yield cluster


@pytest.fixture(params=["sqlite", "own_redis", "valkey", "cluster", "moving_cluster", "sentinel"])
def store_url(request):
    return None if request.param == "sqlite" else request.getfixturevalue(request.param).url


@pytest.fixture
async def any_store(store_url, tmp_path):
    async with aclosing(open_store(store_url, tmp_path, patience=5)) as store:
        yield store


@pytest.fixture
def small_disk(tmp_path):
    """A folder on a file system of 16 MB."""
    folder = tmp_path / "disk"
    folder.mkdir()
    mounting = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder], capture_output=True)
    if mounting.returncode:
        pytest.skip("mounting a small file system needs root on Linux")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)
