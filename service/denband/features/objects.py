"""The one walk over an object of features, which checks, names and encodes its terms."""

from sys import getsizeof
from typing import Any

import numpy as np
from msgspec import Struct

from denband.errors import InvalidInputError
from denband.features.keys import digest
from denband.features.memo import Memo
from denband.features.terms import CATEGORY, LIST, NUMBER, OBJECT, opening, term_head, term_value
from denband.features.vectors import OUT_OF_RANGE, STORED, stored_vector
from denband.limits import FEATURES, LIST_LENGTH, MAGNITUDE, NAME_LENGTH, NESTING

MOST_NUMBERS = 2 * LIST_LENGTH
TOO_DEEP = f"is nested more than {NESTING} objects deep"


class _Path(Struct, eq=False, gc=False):
    """Where a feature lies in its object. It is hashed by identity, which is fastest."""

    key: bytes
    parent_key: bytes
    depth: int
    # Such as `.size.length`, with each part cut to the longest name.
    name: str
    # The head of a number's term.
    head: bytes


_ROOT = _Path(digest(""), b"", 0, "", b"")
_OPENING = opening(OBJECT)
_MOST_LIST_BYTES = MOST_NUMBERS * STORED.itemsize
_ENTRY_BYTES = 400
# Named once, since the walk runs for every feature of every new object.
_LABELS, _NUMBERS, _LISTS = (str, bool), (float, int), (list, tuple)
_LEAST = -MAGNITUDE

# Each term's name, and its record.
_Named = list[tuple[str, bytes]]


def read_object(features: dict[str, Any]) -> tuple[bytes, bytes]:
    """An object's terms, and the numbers of its lists. Errors name the field from below it on, such as `.price`."""
    terms = [("", _OPENING)]
    numbers = _walk(features, _ROOT, terms)
    return b"".join([record for _, record in terms]), numbers


def term_names(features: dict[str, Any], root: str) -> list[str]:
    """The name of each term after the opening one."""
    terms = [("", _OPENING)]
    _walk(features, _ROOT, terms)
    return [root + name for name, _ in terms[1:]]


def _walk(features: dict[str, Any], parent: _Path, terms: _Named) -> bytes:
    """Add each term after the opening one, and return the numbers of the lists.

    Names are sorted, so that their order in a request cannot change even the last bit of what is learned.
    """
    if parent.depth == NESTING:
        raise InvalidInputError(parent.name, TOO_DEEP)
    numbers = b""
    for name in sorted(features):
        path, value = _paths[parent, name], features[name]
        if isinstance(value, _LABELS):
            terms.append(_categories[path, value])
        elif isinstance(value, _NUMBERS):
            if not _LEAST <= value <= MAGNITUDE:
                raise InvalidInputError(path.name, f"{OUT_OF_RANGE}; send an identifier as text")
            terms.append((path.name, path.head + term_value(value)))
        elif isinstance(value, _LISTS):
            numbers += _walk_list(value, path, terms)
        elif isinstance(value, dict):
            numbers += _walk(value, path, terms)
        elif isinstance(value, np.ndarray | np.generic):
            numbers += _walk({name: value.tolist()}, parent, terms)
        elif value is not None:
            raise InvalidInputError(path.name, "must be a number, text, a boolean, a list, an object or null")
        if len(terms) > FEATURES + 1:
            raise InvalidInputError("", f"has more than {FEATURES} features")
        if len(numbers) > _MOST_LIST_BYTES:
            raise InvalidInputError("", f"has more than {MOST_NUMBERS} numbers in lists")
    return numbers


def _walk_list(listed: list[Any] | tuple[Any, ...], path: _Path, terms: _Named) -> bytes:
    if listed and not isinstance(listed[0], str):
        key = digest(f"#{len(listed)}", path.key)
        terms.append((path.name, term_head(key, key, LIST) + term_value(len(listed))))
        return stored_vector(listed, path.name)
    seen: set[str] = set()
    for index, tag in enumerate(listed):
        if not isinstance(tag, str):
            raise InvalidInputError(f"{path.name}[{index}]", "must be text, like the first of its list")
        if tag not in seen and len(seen) <= FEATURES:  # One too many is enough to be refused.
            seen.add(tag)
            terms.append(_categories[path, tag])
    return b""


def _path(child: tuple[_Path, str]) -> _Path:
    parent, name = child
    if not isinstance(name, str):
        raise InvalidInputError(parent.name, "names must be text")
    key = digest(f".{name}", parent.key)
    whole_name = f"{parent.name}.{name[:NAME_LENGTH]}"
    return _Path(key, parent.key, parent.depth + 1, whole_name, term_head(key, digest("number", key), NUMBER))


def _category(leaf: tuple[_Path, str | bool]) -> tuple[str, bytes]:
    path, label = leaf
    if isinstance(label, str):
        spelled = label[:NAME_LENGTH]
        key, field = digest("=" + label, path.key), path.key
    else:
        spelled = str(label).lower()
        # Flags share their object's field, since their names play the part of a category's values.
        key, field = digest(f"#{label}", path.key), digest("flags", path.parent_key)
    return f"{path.name}={spelled}", term_head(key, field, CATEGORY) + term_value(1)


def _path_bytes(child: tuple[_Path, str], path: _Path) -> int:
    _, name = child
    return _ENTRY_BYTES + getsizeof(name) + 2 * getsizeof(path.name)


def _category_bytes(leaf: tuple[_Path, str | bool], term: tuple[str, bytes]) -> int:
    _, label = leaf
    name, _record = term
    return _ENTRY_BYTES + getsizeof(label) + 2 * getsizeof(name)


_paths = Memo(_path, _path_bytes, 2**20)
_categories = Memo(_category, _category_bytes, 4 * 2**20)
