"""Request bodies to structs, with errors that name the field."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import msgspec

from denband import limits
from denband.api.problems import RefusedError
from denband.errors import InvalidInputError
from denband.serving.decoding import invalid_input

T = TypeVar("T")


def decode(body: bytes | msgspec.Raw, kind: type[T]) -> T:
    if len(body) > limits.BODY_VALUES:
        _check_values(bytes(body))
    try:
        decoded: T = _decoder(kind).decode(body)  # type: ignore[arg-type]
    except msgspec.ValidationError as error:
        raise invalid_input(error) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if field := _first_not_finite(bytes(body)):
            raise InvalidInputError(field, "must be a finite number, not NaN or infinity") from None
        raise RefusedError(400, f"is not valid JSON ({error})", "body") from None
    except RecursionError:
        raise InvalidInputError("body", f"is nested too deeply; features may have {limits.NESTING} levels") from None
    return decoded


@cache
def _decoder(kind: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def _check_values(body: bytes) -> None:
    """A decoded value takes up to thirty times its bytes, so they are counted first."""
    if sum(map(body.count, b",[{")) > limits.BODY_VALUES:
        raise RefusedError(413, f"has more than the limit of {limits.BODY_VALUES:,} values", "body")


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
