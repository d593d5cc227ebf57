"""The stored form of one shown arm: MessagePack of its id, features and context, with lists as float32."""

from typing import Any

import msgspec
import numpy as np

from denband.features.vectors import STORED, stored_vector
from denband.limits import MAGNITUDE

Stored = tuple[str, bytes | dict[str, Any] | None, dict[str, Any] | None]

# Sorted, so that the order of a request's keys cannot change even the last bit of what is learned.
_encode = msgspec.msgpack.Encoder(order="sorted").encode
read = msgspec.msgpack.Decoder(Stored).decode


def pack(arm: str, features: Any, context: msgspec.Raw | None) -> bytes:
    return _encode((arm, _compact(features) if isinstance(features, dict) else features, context))


def frozen(features: dict[str, Any]) -> msgspec.Raw:
    """A checked object, encoded once for many calls of `pack`."""
    return msgspec.Raw(_encode(_compact(features)))


def unpack(packed: bytes) -> tuple[str, list[float] | dict[str, Any] | None, dict[str, Any] | None]:
    """The id, features and context as JSON values. Sent as a request again, they teach the same."""
    arm, features, context = read(packed)
    return arm, _expanded(features), _expanded(context)


def _compact(features: dict[str, Any]) -> dict[str, Any]:
    compact: dict[str, Any] = {}
    for name, value in features.items():
        if isinstance(value, dict):
            compact[name] = _compact(value)
        elif isinstance(value, list | tuple) and value and not isinstance(value[0], str):
            compact[name] = stored_vector(value, name)
        elif value is not None:
            compact[name] = value
    return compact


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _expanded(inner) for name, inner in value.items()}
    if isinstance(value, bytes):
        # Rounding may have carried a number just past the limit.
        return np.frombuffer(value, STORED).astype(np.float64).clip(-MAGNITUDE, MAGNITUDE).tolist()
    return value
