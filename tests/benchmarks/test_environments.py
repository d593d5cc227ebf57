"""The peers' recorded scores are for these very draws. If one changes, its scores must be recomputed."""

import pytest

from benchmarks.environments.streams import streams
from benchmarks.environments.worlds import worlds

# What the first candidate earns and is expected to earn, added up, for the first seed.
STREAMS = {
    "paper": 1.5397,
    "stationary": -224.6547,
    "noisy": 34.8363,
    "delayed": -15.5666,
    "recurring": 117.5722,
    "partial": 123.4507,
    "drift": 28.5586,
    "clicks": 10152.0658,
    "clicks-flat": 9819.3417,
    "articles": 20221.7688,
    "wandering": -208.9191,
}
WORLDS = {"banners": 1390.9241, "shop": 2805.3002, "news": 7486.48, "regions": 3425.366}


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_is_as_recorded(name):
    scenario = streams(None)[name].draw(0)
    assert (scenario.rewards + scenario.means)[:, 0].sum() == pytest.approx(STREAMS[name], abs=1e-3)


@pytest.mark.parametrize("name", WORLDS)
def test_a_world_is_as_recorded(name):
    visits = worlds(None)[name].draw(1)
    assert (visits.clicked + visits.rates)[:, 0].sum() == pytest.approx(WORLDS[name], abs=1e-3)
