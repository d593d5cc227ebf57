"""The one walk over an object of features, which checks, names and encodes its terms."""

from operator import add
from sys import getsizeof
from typing import Any, NamedTuple

import numpy as np

from denband.errors import InvalidInputError
from denband.features.keys import digest
from denband.features.memo import Memo
from denband.features.terms import CATEGORY, LIST, NUMBER, OBJECT, opening, term_head, term_value
from denband.features.vectors import OUT_OF_RANGE, STORED, stored_vector
from denband.limits import FEATURES, LIST_LENGTH, MAGNITUDE, NAME_LENGTH, NESTING

MOST_NUMBERS = 2 * LIST_LENGTH
TOO_DEEP = f"is nested more than {NESTING} objects deep"


class _Path(NamedTuple):
    key: bytes
    parent_key: bytes
    # Such as `.size.length`, with each part cut to the longest name.
    name: str


# A term's path and kind, and what sets it apart there: a category's value, a list's length, or nothing.
_Leaf = tuple[_Path, int, str | bool | int | None]

_ROOT = _Path(digest(""), b"", "")
_OPENING = opening(OBJECT)
_ONE = term_value(1)
_ENTRY_BYTES = 300
# Named once, since the walk runs for every feature of every new object.
_LABELS, _NUMBERS, _LISTS = (str, bool), (float, int), (list, tuple)
_JSON_TYPES = frozenset([*_LABELS, *_NUMBERS, *_LISTS, dict])


def read_object(features: dict[str, Any]) -> tuple[bytes, bytes]:
    """An object's terms, and the numbers of its lists. Errors name the field from below it on, such as `.price`."""
    leaves: list[_Leaf] = []
    values: list[bytes] = []
    numbers = _walk(features, _ROOT, 1, leaves, values)
    return _OPENING + b"".join(map(add, map(_heads.__getitem__, leaves), values)), numbers


def term_names(features: dict[str, Any], root: str) -> list[str]:
    """The name of each term after the opening one."""
    leaves: list[_Leaf] = []
    _walk(features, _ROOT, 1, leaves, [])
    return [root + path.name + (f"={_spelled(label)}" if kind == CATEGORY else "") for path, kind, label in leaves]


def _walk(features: dict[str, Any], parent: _Path, depth: int, leaves: list[_Leaf], values: list[bytes]) -> bytes:
    """Add each term's leaf and value, and return the numbers of the lists.

    Names are sorted, so that their order in a request cannot change even the last bit of what is learned.
    """
    if depth > NESTING:
        raise InvalidInputError(parent.name, TOO_DEEP)
    numbers = b""
    for name in sorted(features):
        path, value = _paths[parent, name], features[name]
        if type(value) not in _JSON_TYPES and isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, _LABELS):
            leaves.append((path, CATEGORY, value))
            values.append(_ONE)
        elif isinstance(value, _NUMBERS):
            if not -MAGNITUDE <= value <= MAGNITUDE:
                raise InvalidInputError(path.name, f"{OUT_OF_RANGE}; send an identifier as text")
            leaves.append((path, NUMBER, None))
            values.append(term_value(value))
        elif isinstance(value, _LISTS):
            numbers += _walk_list(value, path, leaves, values)
        elif isinstance(value, dict):
            numbers += _walk(value, path, depth + 1, leaves, values)
        elif value is not None:
            raise InvalidInputError(path.name, "must be a number, text, a boolean, a list, an object or null")
        if len(leaves) > FEATURES:
            raise InvalidInputError("", f"has more than {FEATURES} features")
    if len(numbers) > MOST_NUMBERS * STORED.itemsize:
        raise InvalidInputError("", f"has more than {MOST_NUMBERS} numbers in lists")
    return numbers


def _walk_list(listed: list[Any] | tuple[Any, ...], path: _Path, leaves: list[_Leaf], values: list[bytes]) -> bytes:
    if listed and not isinstance(listed[0], str):
        leaves.append((path, LIST, len(listed)))
        values.append(term_value(len(listed)))
        return stored_vector(listed, path.name)
    seen = set()
    for index, tag in enumerate(listed):
        if not isinstance(tag, str):
            raise InvalidInputError(f"{path.name}[{index}]", "must be text, like the first of its list")
        if tag not in seen:
            seen.add(tag)
            leaves.append((path, CATEGORY, tag))
            values.append(_ONE)
    return b""


def _path(step: tuple[_Path, str]) -> _Path:
    parent, name = step
    if not isinstance(name, str):
        raise InvalidInputError(parent.name, "names must be text")
    return _Path(digest(f".{name}", parent.key), parent.key, f"{parent.name}.{name[:NAME_LENGTH]}")


def _head(leaf: _Leaf) -> bytes:
    path, kind, label = leaf
    if isinstance(label, str):
        return term_head(digest("=" + label, path.key), path.key, kind)
    key = digest(f"#{label}", path.key)
    # Flags share their object's field, since their names play the part of a category's values.
    return term_head(key, digest("flags", path.parent_key) if kind == CATEGORY else key, kind)


def _spelled(label: object) -> str:
    return label[:NAME_LENGTH] if isinstance(label, str) else str(label).lower()


_paths = Memo(_path, lambda step, path: _ENTRY_BYTES + getsizeof(step[1]) + 2 * getsizeof(path.name), 2**20)
_heads = Memo(_head, lambda leaf, _: _ENTRY_BYTES + getsizeof(leaf[0].name) + getsizeof(leaf[2]), 4 * 2**20)
