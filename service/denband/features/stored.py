"""The form in which an arm's features, or a context, are kept until their reward is learned."""

from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from denband.features.vectors import STORED, stored_vector
from denband.limits import MAGNITUDE

if TYPE_CHECKING:
    # A plain list is float32 bytes. An object is JSON text, unless it has so many numbers that float32 lists pay: then
    # it is a dict whose lists of numbers are float32 bytes. None stands for no features.
    StoredFeatures = bytes | str | dict[str, Any] | None
else:
    # msgspec cannot decode a union of bytes and text, though MessagePack tells them apart.
    StoredFeatures = Any

MOST_NUMBERS_AS_JSON = 64

# Sorted, so that an object has one spelling. All that is left for the hook in a checked object is numpy's.
_to_json = msgspec.json.Encoder(order="sorted", enc_hook=lambda value: value.tolist()).encode


def stored_object(features: dict[str, Any], list_bytes: int) -> StoredFeatures:
    """The stored form of a checked object, whose lists take `list_bytes` as float32."""
    if list_bytes <= MOST_NUMBERS_AS_JSON * STORED.itemsize:
        return _to_json(features).decode()
    # The round trip gives exactly what the store would give back, and shares nothing with the caller's object.
    copied: dict[str, Any] = msgspec.msgpack.decode(msgspec.msgpack.encode(_compact(features)))
    return copied


def to_json_values(stored: StoredFeatures) -> Any:
    """A list, an object or None. Sent in a request again, it teaches the same."""
    return msgspec.json.decode(stored) if isinstance(stored, str) else _expanded(stored)


def stored_size(stored: StoredFeatures) -> int:
    """About how many bytes it takes."""
    if isinstance(stored, dict):
        return len(msgspec.msgpack.encode(stored))
    return len(stored or "")


def _compact(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _compact(value[name]) for name in sorted(value)}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple) and value and not isinstance(value[0], str):
        return stored_vector(value, "")
    return value


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _expanded(inner) for name, inner in value.items()}
    if isinstance(value, bytes):
        # Rounding may have carried a number just past the limit.
        return np.frombuffer(value, STORED).astype(np.float64).clip(-MAGNITUDE, MAGNITUDE).tolist()
    return value
