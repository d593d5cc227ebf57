"""The sparse learner's arrays as plain values."""

import numpy as np

from denband.models.crosses.factors import Vocabulary
from denband.models.crosses.joins import JOINED
from denband.models.crosses.scales import SAMPLE, SCALE
from denband.models.crosses.table import Records, table_of
from denband.models.sparse.layout import (
    BELIEF,
    BLOCK,
    FIELD,
    HYPOTHESIS,
    MEMBER,
    TOTALS,
    WATCH,
    WEIGHT,
    Beliefs,
    Ensemble,
)
from denband.policies.policy import State


def beliefs_state(beliefs: Beliefs) -> State:
    scales, samples, joins = beliefs.vocabulary
    tables = {"scales": scales, "samples": samples, "crosses": beliefs.crosses, "fields": beliefs.fields}
    arrays = {name: table.used for name, table in tables.items()} | {"totals": beliefs.totals, "joins": joins}
    return {name: array.tobytes() for name, array in arrays.items()}


def beliefs_from(state: State) -> Beliefs:
    types = {"scales": SCALE, "samples": SAMPLE, "crosses": BELIEF, "fields": FIELD}
    scales, samples, crosses, fields = (table_of(np.frombuffer(state[name], types[name])) for name in types)
    vocabulary = Vocabulary(scales, samples, _records(state["joins"], JOINED))
    return Beliefs(_records(state["totals"], TOTALS).reshape(1), vocabulary, crosses, fields)


def ensemble_state(ensemble: Ensemble, weights: int) -> State:
    arrays = ensemble._replace(weights=ensemble.weights[:weights])._asdict()
    return {name: array.tobytes() for name, array in arrays.items()}


def ensemble_from(state: State, weights: int) -> Ensemble:
    blocks = _records(state["blocks"], BLOCK)
    return Ensemble(
        _records(state["weights"], WEIGHT).reshape(weights),
        blocks,
        _records(state["members"], MEMBER).reshape(blocks["size"].sum()),
        _records(state["covariances"], np.dtype("<f8")).reshape((blocks["size"] ** 2).sum()),
        _records(state["hypotheses"], HYPOTHESIS),
        _records(state["watched"], WATCH),
    )


def _records(stored: bytes, dtype: np.dtype) -> Records:
    return np.frombuffer(bytearray(stored), dtype)
