import pytest

from tests.support.stores import opened_file
from tests.undo.twins import Undoer


@pytest.fixture(autouse=True)
def no_waiting(fresh_pools, monkeypatch):
    """A dead worker's job is free at once."""
    monkeypatch.setattr("denband.serving.state.retractions.LEASE_SECONDS", 0.001)
    monkeypatch.setattr("denband.serving.service.PROPAGATION_SECONDS", 0)
    monkeypatch.setattr("denband.serving.pacing.REST_SECONDS", 0)


@pytest.fixture
async def worker(tmp_path):
    """On SQLite alone, for what does not depend on the kind of store."""
    async with opened_file(tmp_path) as store:
        yield Undoer(store)
