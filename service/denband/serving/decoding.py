"""JSON to request structs, with errors that name the field."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import msgspec

from denband import limits
from denband.errors import InvalidInputError

T = TypeVar("T")

_NAMED_FIELD = re.compile(r"Object (contains unknown|missing required) field `(.*)`", re.DOTALL)


def decode_json(body: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Raises `InvalidInputError`, and lets through msgspec's errors for what is no JSON at all."""
    try:
        decoded: T = _decoder(kind).decode(body)  # type: ignore[arg-type]
    except msgspec.ValidationError as error:
        raise invalid_input(error) from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        if field := _first_not_finite(bytes(body)):
            raise InvalidInputError(field, "must be a finite number, not NaN or infinity") from None
        raise
    except RecursionError:
        raise InvalidInputError("body", f"is nested too deeply; features may have {limits.NESTING} levels") from None
    return decoded


def invalid_input(error: msgspec.ValidationError) -> InvalidInputError:
    cause, _, place = str(error).partition(" - at `$")
    path = place.removesuffix("`").removeprefix(".")
    if named := _NAMED_FIELD.fullmatch(cause):
        path = f"{path}.{named[2]}".removeprefix(".")
        cause = "is an unknown field" if "unknown" in named[1] else "is required"
    return InvalidInputError(path or "body", cause[0].lower() + cause[1:])


@cache
def _decoder(kind: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def _first_not_finite(body: bytes) -> str | None:
    """JSON has no NaN, but many encoders write it, and their users need to know where."""
    if b"NaN" in body or b"Infinity" in body:
        with suppress(ValueError, RecursionError):
            return next(_not_finite(json.loads(body), ""), None)
    return None


def _not_finite(value: object, path: str) -> Iterator[str]:
    if isinstance(value, float) and not math.isfinite(value):
        yield path.removeprefix(".") or "body"
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from _not_finite(inner, f"{path}[{index}]")
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _not_finite(inner, f"{path}.{name}")
