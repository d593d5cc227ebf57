"""What an expert believed at one moment, and how the weights have moved since."""

import numpy as np
from numpy.typing import NDArray

from denband.models.crosses.table import Records, record_type
from denband.models.sparse.layout import AGES, EVERYTHING, NONE, Beliefs, Ensemble
from denband.models.sparse.link import unit_of
from denband.models.sparse.priors import own_variances, priors_of
from denband.policies.policy import Floats

MOST_MOVED = 5
# An order is clear when the lead is this many standard errors, and this much in log odds.
SIGNIFICANT = 2.2
LEAST_LEAD = 0.2
# The variance by which tastes that return may differ from what they were, in units of the signal.
RETURN_VARIANCE = 0.01
# A field has moved when its squared errors are over this share of their mean plus two standard deviations. Estimates
# from before and after share their early rewards, so they differ less than their variances suggest.
MOVED = 0.7

# What an expert believed of a watched weight. Memories are kept as bytes, in order of key.
MEMORY = record_type(key="<u8", mean="<f4", variance="<f4", heat="<f8")


def memories_at(moment: int, beliefs: Beliefs, ensemble: Ensemble) -> bytes:
    """The watched weights as they were at about that moment, which the hypotheses born then have kept."""
    lanes = 1 + EVERYTHING * AGES + np.arange(3 * AGES)
    hypotheses, entries = ensemble.hypotheses[lanes], ensemble.watched["entry"]
    # Too early is better than too late.
    distance = np.maximum(2 * (hypotheses["born_at"] - moment), moment - hypotheses["born_at"])
    lane = ensemble.watched["lanes"][:, lanes[np.where(hypotheses["weight"] > 0, distance, np.inf).argmin()]]
    keys = beliefs.crosses.records["key"][entries]
    order, memories = np.argsort(keys), np.zeros(len(entries), MEMORY)
    memories["key"], memories["variance"] = keys[order], own_variances(beliefs, ensemble, entries)[order]
    memories["mean"], memories["heat"] = lane["mean_before"][order], lane["heat_before"][order]
    return memories.tobytes()


def recalled(memories: bytes, keys: NDArray[np.uint64]) -> tuple[Records, NDArray[np.bool_]]:
    """The memory of each key, which is blank if there is none, and whether there is one."""
    known = np.frombuffer(memories + bytes(MEMORY.itemsize), MEMORY)
    places = np.searchsorted(known["key"][:-1], keys)
    found = known["key"][places] == keys
    return known[np.where(found, places, -1)], found


def rescaled(memories: bytes, factor: float) -> bytes:
    records = np.frombuffer(bytearray(memories), MEMORY)
    records["mean"] *= factor
    records["variance"] *= factor**2
    return records.tobytes()


class Move:
    """How the watched weights have moved since some memories of them.

    Only differences within a *rivalry* rank arms: the weights of one field that have the same partner.
    """

    def __init__(self, beliefs: Beliefs, ensemble: Ensemble, memories: bytes) -> None:
        self._link, self._weights, self._entries = (
            beliefs.totals["link"][0],
            ensemble.weights,
            ensemble.watched["entry"],
        )
        self._now = beliefs.crosses.records[self._entries]
        self._signal = float(self._link["signal"])
        self._priors = priors_of(beliefs, self._entries)
        self._before = self._recalled(memories)
        self._heat_since = np.maximum(self._now["heat"] - self._before["heat"], 1e-9) / self._signal
        rivalries = self._now["field"].astype(np.int64) << 32 | ensemble.watched["partner"]
        self._rivalry = np.unique(rivalries, return_inverse=True)[1]

    def reverses_an_order(self) -> bool:
        """Whether of two rivals, or of a weight and its absence, the one that was clearly ahead is clearly behind."""
        now, before = self._with_own_effects(self._now), self._with_own_effects(self._before)
        moved = np.flatnonzero((now - before) ** 2 > SIGNIFICANT**2 * self._now["variance"] / 4)
        are_rivals = np.c_[self._rivalry[moved, None] == self._rivalry, np.ones(len(moved), bool)]

        def clear_lead(means: Floats, variances: Floats) -> Floats:
            lead = means[moved, None] - np.append(means, 0)
            doubt = variances[moved, None] + np.append(variances, 0)
            signs: Floats = np.sign(lead) * (lead**2 > np.maximum(SIGNIFICANT**2 * doubt, LEAST_LEAD**2 * self._signal))
            return signs

        agreement = clear_lead(before, self._before["variance"]) * clear_lead(now, self._now["variance"])
        return bool((are_rivals & (agreement < 0)).any())

    def largest(self) -> list[tuple[int, float]]:
        """The rows that moved most surely, and by how much reward near the mean. Only arms still shown count."""
        shifts = self._now["mean"] - self._before["mean"]
        sureness = shifts**2 / (1 / self._heat_since + self._before["variance"] + self._priors)
        rows = np.argsort(-sureness, kind="stable")[:MOST_MOVED].tolist()
        return [(row, unit_of(self._link) * float(shifts[row])) for row in rows if sureness[row] > sureness.max() / 100]

    def unexplained_by(self, memories: bytes) -> float:
        """How far the weights are from these memories, as a share of how far they have moved."""
        then = self._recalled(memories)
        trust = 1 / (1 / self._heat_since + then["variance"] + RETURN_VARIANCE * self._signal)
        left, moved = (
            (trust * self._centred(self._now["mean"] - old["mean"], trust) ** 2).sum() for old in (then, self._before)
        )
        return float(left / max(moved, 1e-30))

    def way_back(self) -> Floats:
        """The means that would undo the move, and NaN in the fields that have not clearly moved."""
        noise = self._now["variance"] + self._before["variance"]
        shifts = self._centred(self._before["mean"] - self._now["mean"], 1 / noise)
        fields = np.unique(self._now["field"], return_inverse=True)[1]
        counts, squares = np.bincount(fields), np.bincount(fields, shifts**2 / noise)
        has_moved = squares > MOVED * (counts + 2 * np.sqrt(2 * counts))
        return np.where(has_moved[fields], self._now["mean"] + shifts, np.nan)

    def _with_own_effects(self, watched: Records) -> Floats:
        """Each mean plus that of its arm factor's own effect, which together rank that factor for the partner."""
        owners = self._weights["owner"][self._entries]
        rows = np.where((owners != NONE) & (owners != self._entries), self._weights["watch"][owners], NONE)
        sums: Floats = watched["mean"] + np.append(watched["mean"], 0)[rows]
        return sums

    def _recalled(self, memories: bytes) -> Records:
        """Of a weight that was not watched then, only the prior is known."""
        records, found = recalled(memories, self._now["key"])
        records["variance"] = np.where(found, records["variance"], self._priors)
        return records

    def _centred(self, differences: Floats, trust: Floats) -> Floats:
        """Without what the rivals share, which the level may have taken up. A little trust is put in its being 0."""
        total_trust = np.bincount(self._rivalry, trust) + 1 / self._signal
        centred: Floats = differences - (np.bincount(self._rivalry, trust * differences) / total_trust)[self._rivalry]
        return centred
