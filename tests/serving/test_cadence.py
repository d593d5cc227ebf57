from types import SimpleNamespace

import pytest

from denband.serving.train import cadence


@pytest.mark.parametrize(
    ("busy", "published", "every"), [(0.5, 100_000, 1), (0.95, 100_000, 10), (0.5, 1_400_000, 3), (0.5, 10**9, 10)]
)
def test_rounds_are_put_off_only_by_load_and_never_past_a_second(monkeypatch, busy, published, every):
    clock = SimpleNamespace(monotonic=lambda: 100 + tick * 0.101, thread_time=lambda: tick * 0.101 * busy)
    monkeypatch.setattr(cadence, "time", clock)
    pace, begun = cadence.Cadence(), []
    for tick in range(30):
        if pace.begins(published * len(begun)):
            begun.append(tick)
    assert begun == list(range(0, 30, every))
