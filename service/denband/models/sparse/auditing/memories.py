"""What an expert believed at one moment."""

import numpy as np
from numpy.typing import NDArray

from denband.models.crosses.table import Records, record_type
from denband.models.sparse.layout import AGES, EVERYTHING, OWN_EFFECT, Beliefs, Ensemble
from denband.models.sparse.priors import priors_of

# Of one watched weight. Memories are kept as bytes, in order of key.
MEMORY = record_type(key="<u8", mean="<f4", variance="<f4", heat="<f8")


def memories_at(moment: int, beliefs: Beliefs, ensemble: Ensemble) -> bytes:
    """The watched weights as they were at about that moment, which the hypotheses born then have kept."""
    lanes = 1 + EVERYTHING * AGES + np.arange(3 * AGES)
    hypotheses, entries = ensemble.hypotheses[lanes], ensemble.watched["entry"]
    # Too early is better than too late.
    distance = np.maximum(2 * (hypotheses["born_at"] - moment), moment - hypotheses["born_at"])
    lane = ensemble.watched["lanes"][:, lanes[np.where(hypotheses["weight"] > 0, distance, np.inf).argmin()]]
    now, memories = beliefs.crosses.records[entries], np.zeros(len(entries), MEMORY)
    precision = ensemble.weights["precision"][entries] * np.minimum(lane["heat_before"] / (now["heat"] + 1e-9), 1)
    memories["key"], memories["variance"] = now["key"], 1 / (precision + 1 / priors_of(beliefs, entries))
    memories["mean"], memories["heat"] = lane["mean_before"], lane["heat_before"]
    return memories[np.argsort(now["key"])].tobytes()


def recalled(memories: bytes, keys: NDArray[np.uint64]) -> tuple[Records, NDArray[np.bool_]]:
    """The memory of each key, which is blank if there is none, and whether there is one."""
    known = np.frombuffer(memories + bytes(MEMORY.itemsize), MEMORY)
    places = np.searchsorted(known["key"][:-1], keys)
    found = known["key"][places] == keys
    return known[np.where(found, places, -1)], found


def share_of_same_arms(memories: bytes, beliefs: Beliefs, ensemble: Ensemble) -> float:
    """How far what has been shown since these memories overlaps what was before, in the field where it does least."""
    crosses = beliefs.crosses.records[ensemble.watched["entry"]]
    crosses = crosses[beliefs.fields.records["kind"][crosses["field"]] == OWN_EFFECT]
    fields = np.unique(crosses["field"], return_inverse=True)[1]
    before = recalled(memories, crosses["key"])[0]["heat"]
    since = (crosses["heat"] - before).clip(0)
    shares = [heat / (np.bincount(fields, heat)[fields] + 1e-9) for heat in (before, since)]
    return float(min(np.bincount(fields, np.minimum(*shares)), default=0.0))


def rescaled(memories: bytes, factor: float) -> bytes:
    records = np.frombuffer(bytearray(memories), MEMORY)
    records["mean"] *= factor
    records["variance"] *= factor**2
    return records.tobytes()
