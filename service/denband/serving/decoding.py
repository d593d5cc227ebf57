"""Turns msgspec's validation errors into errors that name the field."""

import re

import msgspec

from denband.errors import InvalidInputError

_NAMED_FIELD = re.compile(r"Object (contains unknown|missing required) field `(.*)`", re.DOTALL)


def invalid_input(error: msgspec.ValidationError) -> InvalidInputError:
    cause, _, place = str(error).partition(" - at `$")
    path = place.removesuffix("`").removeprefix(".")
    if named := _NAMED_FIELD.fullmatch(cause):
        path = f"{path}.{named[2]}".removeprefix(".")
        cause = "is an unknown field" if "unknown" in named[1] else "is required"
    return InvalidInputError(path or "body", cause[0].lower() + cause[1:])
