import pytest

from loadtest.servers.processes import Replica
from tests.support.shop import Shop


@pytest.fixture(scope="session")
def sqlite_replica(tmp_path_factory):
    with Replica(tmp_path_factory.mktemp("sqlite")) as running:
        yield running


@pytest.fixture(params=["replica", "sqlite_replica"])
def shop(request, placement):
    """A placement of its own, on each kind of store."""
    with request.getfixturevalue(request.param).http() as http:
        yield Shop(http, placement)
