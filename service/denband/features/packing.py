"""The stored form of one shown arm: MessagePack of its id, features and context.

A plain list is float32. An object is JSON, ready to be read again, unless it is so long that float32 lists pay.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from denband.features.objects import to_json
from denband.features.vectors import STORED
from denband.limits import MAGNITUDE

Kept = bytes | str | dict[str, Any] | None
Stored = tuple[str, Kept, Kept]

LONGEST_JSON = 1_024

pack = msgspec.msgpack.Encoder().encode
read: Callable[[bytes], Stored] = msgspec.msgpack.Decoder(tuple[str, Any, Any]).decode


def kept(text: bytes) -> str | msgspec.Raw:
    """What `pack` is given for a checked object."""
    return text.decode() if len(text) <= LONGEST_JSON else msgspec.Raw(pack(_compact(msgspec.json.decode(text))))


def json_of(stored: Kept) -> bytes:
    if isinstance(stored, str):
        return stored.encode()
    return to_json(_expanded(stored)) if stored else b"{}"


def unpack(packed: bytes) -> tuple[str, list[float] | dict[str, Any] | None, dict[str, Any] | None]:
    """The id, features and context as JSON values. Sent as a request again, they teach the same."""
    arm, features, context = read(packed)
    return arm, values_of(features), values_of(context)


def values_of(stored: Kept) -> Any:
    return msgspec.json.decode(stored) if isinstance(stored, str) else _expanded(stored)


def _compact(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _compact(inner) for name, inner in value.items()}
    if isinstance(value, list) and value and not isinstance(value[0], str):
        return np.array(value, STORED).tobytes()
    return value


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _expanded(inner) for name, inner in value.items()}
    if isinstance(value, bytes):
        # Rounding may have carried a number just past the limit.
        return np.frombuffer(value, STORED).astype(np.float64).clip(-MAGNITUDE, MAGNITUDE).tolist()
    return value
