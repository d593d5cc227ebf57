import os
from pathlib import Path

import numpy as np
import pytest

from denband import InvalidInputError
from denband.simulation.experiments.listening import KINDS, lastfm
from denband.simulation.lab import Lab
from denband.simulation.lastfm import HybridUser

GENRES, ARTISTS_PER_GENRE = 6, 40


@pytest.fixture
def made_up(tmp_path):
    """Files in the HetRec layout. Each listener keeps to one genre, and each genre has its own tags."""
    rng, artists = np.random.default_rng(0), range(GENRES * ARTISTS_PER_GENRE)
    tables = {
        "tags": [(tag, f"genre{tag % GENRES} é{tag}") for tag in range(120)],
        "user_taggedartists": [(1, a, a % GENRES + GENRES * t, 1, 1, 2009) for a in artists for t in rng.choice(20, 8)],
        "user_artists": [
            (user, user % GENRES + GENRES * a, 5) for user in range(60) for a in rng.permutation(ARTISTS_PER_GENRE)[:20]
        ],
    }
    for name, rows in tables.items():
        lines = ["header\tline", *("\t".join(map(str, row)) for row in rows)]
        (tmp_path / f"{name}.dat").write_bytes("\r\n".join(lines).encode("latin-1"))
    return tmp_path


def test_each_offer_has_one_hit_and_each_period_one_taste(made_up):
    user = HybridUser(made_up)
    scenario = user.draw(0)
    assert (scenario.rewards.sum(axis=1) == 1).all()
    genres = np.split(scenario.offers[scenario.rewards == 1] % GENRES, scenario.changes)
    assert [len(set(period)) for period in genres] == [1] * 8
    assert all(tag.startswith("genre2 é") for tag in user.typical_tags(np.arange(2, 240, GENRES), 4))


def test_a_folder_without_the_files_says_where_to_get_them(tmp_path):
    with pytest.raises(InvalidInputError, match=r"user_taggedartists\.dat.*grouplens"):
        HybridUser(tmp_path)


@pytest.mark.skipif(
    "DENBAND_TEST_DATA" not in os.environ, reason="DENBAND_TEST_DATA names no folder that holds lastfm/"
)
def test_denband_follows_real_listeners_and_its_experts_differ():
    lab = Lab(seeds=1, policies=["denband-lcb", "linucb"])
    data = lastfm(lab, Path(os.environ["DENBAND_TEST_DATA"]) / "lastfm").data
    assert data["lift"]["denband-lcb"]["mean"] > data["lift"]["linucb"]["mean"] > 5
    assert len({tuple(expert["high-reward"]) for expert in data["experts"]}) >= 3
    assert all(len({tuple(expert[kind]) for kind in KINDS}) == 3 for expert in data["experts"])
