"""The HetRec 2011 Last.fm data (Last.fm; Cantador, Brusilovsky and Kuflik) as one user whose taste changes."""

from pathlib import Path

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import svds

from denband.errors import InvalidInputError
from denband.simulation.environments import Indices, Scenario, normalised

HOME = "https://grouplens.org/datasets/hetrec-2011"
FEATURES = 25
OFFERED = 25
PERIODS = 8
LISTENS_PER_PERIOD = 1_000


class HybridUser:
    """Each period replays one listener and those most like them. One artist in each offer is one they listened to.

    A listener has at most 50 artists, too few to learn from, which is why a period is not a single listener.
    """

    def __init__(self, folder: Path) -> None:
        taggings = _columns(folder / "user_taggedartists.dat", (1, 2))
        listens = _columns(folder / "user_artists.dat", (0, 1))
        artists, artist_rows = np.unique(taggings[:, 0], return_inverse=True)
        tags, tag_columns = np.unique(taggings[:, 1], return_inverse=True)
        listens = listens[np.isin(listens[:, 1], artists)]
        if min(len(artists), len(tags)) <= 4 * FEATURES or len(listens) < PERIODS**2:
            raise InvalidInputError("data", f"{folder} holds too few artists, tags or listens")
        names = _tag_names(folder / "tags.dat")
        self.tag_names = [names.get(str(tag), str(tag)) for tag in tags]
        counts = csr_array((np.ones(len(taggings)), (artist_rows, tag_columns)))
        self.tagged = (counts > 0).astype(float)
        tfidf = counts @ diags_array(np.log(len(artists) / self.tagged.sum(axis=0)))
        tfidf = diags_array(1 / np.sqrt((tfidf * tfidf).sum(axis=1)).clip(1e-9)) @ tfidf
        left, strengths, _ = svds(tfidf, FEATURES, v0=np.ones(min(tfidf.shape)))
        components = left * strengths
        self.pool = np.insert(normalised(components - components.mean(axis=0)), 0, 1.0, axis=1)
        users = np.unique(listens[:, 0], return_inverse=True)[1]
        self._listened = csr_array((np.ones(len(users)), (users, artists.searchsorted(listens[:, 1]))))
        self._listened.resize(self._listened.shape[0], len(artists))
        self._period = min(LISTENS_PER_PERIOD, self._listened.nnz // PERIODS)
        self.rounds = PERIODS * self._period

    def __str__(self) -> str:
        return "lastfm"

    def draw(self, seed: int) -> Scenario:
        rng = np.random.default_rng(seed)
        tastes = normalised(self._listened @ self.pool[:, 1:])
        users, artists = self._listened.nonzero()
        offers = []
        for founder in rng.integers(len(tastes), size=PERIODS):
            nearest = np.argsort(-(tastes @ tastes[founder])[users], kind="stable")[: self._period]
            for listen in rng.permutation(nearest):
                start, end = self._listened.indptr[users[listen] : users[listen] + 2]
                heard = self._listened.indices[start:end]
                drawn = rng.choice(len(self.pool), OFFERED + len(heard), replace=False)
                offers.append([artists[listen], *drawn[~np.isin(drawn, heard)][: OFFERED - 1]])
        shuffled = rng.permuted(np.array(offers), axis=1)
        hits = (shuffled == np.array(offers)[:, :1]).astype(float)
        changes = tuple(range(self._period, self.rounds, self._period))
        return Scenario(self.pool, shuffled, hits, hits, changes, noise=0.5)

    def typical_tags(self, artists: Indices, count: int) -> list[str]:
        """The tags that these artists carry most significantly more often than artists at large."""
        expected = self.tagged.mean(axis=0) * len(artists)
        excess = (self.tagged[artists].sum(axis=0) - expected) / np.sqrt(expected + 5)
        return [self.tag_names[tag] for tag in np.argsort(-excess, kind="stable")[:count]]


def _columns(path: Path, columns: tuple[int, int]) -> Indices:
    try:
        return np.loadtxt(path, np.int64, skiprows=1, usecols=columns, ndmin=2)
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from error


def _tag_names(path: Path) -> dict[str, str]:
    try:
        return dict(line.split("\t", 1) for line in path.read_text("latin-1").split("\n") if "\t" in line)
    except OSError as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: Exception) -> InvalidInputError:
    return InvalidInputError("data", f"cannot read {path.name} ({error}). Unpack hetrec2011-lastfm-2k.zip from {HOME}")
