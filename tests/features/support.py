"""Requests as the service decodes them, and comparisons of models."""

import json

import msgspec
import numpy as np
from hypothesis import strategies as st

from denband.features.offer import Candidate, Offer
from denband.features.stored import to_json_values

numbers = st.floats(-1e15, 1e15) | st.integers(-(10**15), 10**15)
_leaves = st.none() | st.booleans() | numbers | st.text() | st.lists(st.text()) | st.lists(numbers, max_size=20)
_values = st.recursive(_leaves, lambda inner: st.dictionaries(st.text(), inner, max_size=3), max_leaves=5)
objects = st.dictionaries(st.text(), _values, max_size=4)


def decoded(candidates, **spelling):
    """`candidates` are JSON values, or JSON text."""
    text = candidates if isinstance(candidates, str | bytes) else json.dumps(candidates, **spelling)
    return msgspec.json.decode(text, type=list[Candidate | str | int])


def offer_of(*features, context=None):
    return Offer(decoded([{"id": f"arm{index}", "features": own} for index, own in enumerate(features)]), context)


def flattened(state):
    """A state as bytes, for exact comparison."""
    return msgspec.msgpack.encode(state, order="sorted", enc_hook=lambda array: np.asarray(array).tobytes())


def sent_again(offer, index):
    """The id, features and context of one candidate, as JSON values made from their stored forms."""
    return offer.ids[index], to_json_values(offer.stored_features(index)), to_json_values(offer.stored_context)
