"""Objects of features as Python values: the slow path, which says what is wrong and what each term is called."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from denband.errors import InvalidInputError
from denband.features.terms import MOST_NUMBERS, Numbers, Terms, read_objects
from denband.features.vectors import OUT_OF_RANGE, stored_vector
from denband.limits import FEATURES, MAGNITUDE, NAME_LENGTH, NESTING

TOO_DEEP = f"is nested more than {NESTING} objects deep"


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError(type(value))


# Sorted, so that the order of a request's keys cannot change even the last bit of what is learned.
to_json = msgspec.json.Encoder(order="sorted", enc_hook=_from_numpy).encode


def read_object(features: dict[str, Any]) -> tuple[bytes, Terms, Numbers]:
    """An object's one spelling in JSON, and its terms. Errors name the field from below it on, such as `.price`."""
    try:
        text = to_json(features)
    except (TypeError, ValueError, RecursionError):
        _check(features)
        raise InvalidInputError("", "must hold only JSON values, with text in valid Unicode") from None
    terms, numbers = read_objects(b"[%b]" % text, MAGNITUDE)
    if not len(terms) or b"null" in text:  # NaN is encoded as null too.
        _check(features)
    if not len(terms):
        raise InvalidInputError("", f"every number {OUT_OF_RANGE}")
    return text, terms, numbers


def term_names(features: dict[str, Any], root: str) -> list[str]:
    """The name of each term after the opening one."""
    names = []
    for path, value in _leaves(features, ()):
        name = ".".join([root, *(part[:NAME_LENGTH] for part in path)])
        if isinstance(value, str | bool):
            name += f"={value[:NAME_LENGTH] if isinstance(value, str) else str(value).lower()}"
        names.append(name)
    return names


def _check(features: dict[str, Any]) -> None:
    values = [value for _, value in _leaves(features, ())]
    if len(values) > FEATURES:
        raise InvalidInputError("", f"has {len(values)} features, and the limit is {FEATURES}")
    if (count := sum(len(value) for value in values if isinstance(value, list))) > MOST_NUMBERS:
        raise InvalidInputError("", f"has {count} numbers in lists, and the limit is {MOST_NUMBERS}")


def _leaves(features: dict[str, Any], parent: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The path and value of each term, in the order of `to_json`."""
    if len(parent) >= NESTING:
        raise InvalidInputError(_field(parent), TOO_DEEP)
    if not all(isinstance(name, str) for name in features):
        raise InvalidInputError(_field(parent), "names must be text")
    for name in sorted(features):
        path, value = (*parent, name), features[name]
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, dict):
            yield from _leaves(value, path)
        elif isinstance(value, list | tuple):
            yield from ((path, leaf) for leaf in _list_leaves(list(value), _field(path)))
        elif isinstance(value, int | float) and not -MAGNITUDE <= value <= MAGNITUDE:
            raise InvalidInputError(_field(path), f"{OUT_OF_RANGE}; send an identifier as text")
        elif isinstance(value, int | float | str):
            yield path, value
        elif value is not None:
            raise InvalidInputError(_field(path), "must be a number, text, a boolean, a list, an object or null")


def _list_leaves(values: list[Any], field: str) -> list[Any]:
    if values and not isinstance(values[0], str):
        stored_vector(values, field)
        return [values]
    for index, tag in enumerate(values):
        if not isinstance(tag, str):
            raise InvalidInputError(f"{field}[{index}]", "must be text, like the first of its list")
    return list(dict.fromkeys(values))


def _field(path: tuple[str, ...]) -> str:
    return "".join(f".{name[:NAME_LENGTH]}" for name in path)
