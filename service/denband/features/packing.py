"""The stored form of one shown arm: MessagePack of its id, features and context.

A plain list is float32. An object is JSON, unless it has so many numbers that float32 lists pay.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from denband.features.vectors import STORED, stored_vector
from denband.limits import MAGNITUDE

Kept = bytes | str | dict[str, Any] | None
Stored = tuple[str, Kept, Kept]

MOST_NUMBERS_AS_JSON = 64

pack = msgspec.msgpack.Encoder().encode
read: Callable[[bytes], Stored] = msgspec.msgpack.Decoder(tuple[str, Any, Any]).decode
# Sorted, so that an object has one spelling. All that is left for the hook in a checked object is numpy's.
_to_json = msgspec.json.Encoder(order="sorted", enc_hook=lambda value: value.tolist()).encode


def kept(features: dict[str, Any], list_bytes: int) -> str | msgspec.Raw:
    """What `pack` is given for a checked object, whose lists take `list_bytes` as float32."""
    if list_bytes <= MOST_NUMBERS_AS_JSON * STORED.itemsize:
        return _to_json(features).decode()
    return msgspec.Raw(pack(_compact(features)))


def unpack(packed: bytes) -> tuple[str, list[float] | dict[str, Any] | None, dict[str, Any] | None]:
    """The id, features and context as JSON values. Sent as a request again, they teach the same."""
    arm, features, context = read(packed)
    return arm, values_of(features), values_of(context)


def values_of(stored: Kept) -> Any:
    return msgspec.json.decode(stored) if isinstance(stored, str) else _expanded(stored)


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
