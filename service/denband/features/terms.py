"""Named features to terms: fixed-size records, keyed by a 64-bit hash of each feature's path and value."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import msgspec
import numpy as np
from numba import njit
from numpy.typing import NDArray

from denband.errors import InvalidInputError
from denband.features.vectors import OUT_OF_RANGE, stored_vector
from denband.learning.policy import Floats
from denband.limits import FEATURES, LIST_LENGTH, MAGNITUDE, NAME_LENGTH, NESTING

# A field is all the terms that share a prior: the values of one category, or the coordinates of one list.
# `share` is a first guess at how much of the reward's variance one term explains.
TERM = np.dtype([("key", "<u8"), ("field", "<u4"), ("kind", "<u4"), ("share", "<f4"), ("value", "<f4")])
Terms = NDArray[np.void]
Path = tuple[str, ...]
Key = int | np.unsignedinteger[Any]

# CONSTANT opens each arm's terms, and the context's. LISTED is part of a plain list, which may have its own columns.
CONSTANT, IDENTITY, CATEGORY, NUMBER, LISTED = range(5)

FEATURES_ROOT: Path = ("features",)
CONTEXT_ROOT: Path = ("context",)
IDENTITY_SHARE = 0.3
FEATURE_SHARE = 0.1
LIST_SHARE = 0.3
# A longer list is also folded into this many sums, which stand in for it where it is too wide to use whole.
SKETCH = 16
CACHED = 2**14

_head = struct.Struct("<QIIf").pack
_value = struct.Struct("<f").pack

PRESENT = _head(1, 1, CONSTANT, 1) + _value(1)
ABSENT = _head(1, 1, CONSTANT, 1) + _value(0)


class Description:
    """One object of features, checked: its scalars as terms, and its lists of numbers in their stored form."""

    __slots__ = ("names", "scalars", "vectors")

    def __init__(self, features: dict[str, Any], root: Path, *, named: bool = False) -> None:
        """Errors name the field from below the root on, such as `.price`."""
        self.scalars: list[bytes] = []
        self.vectors: list[tuple[Path, bytes]] = []
        self.names: list[str] | None = [] if named else None
        try:
            self._add_object(features, root)
        except UnicodeEncodeError:
            raise InvalidInputError("", "holds text that is not valid Unicode") from None
        if (count := len(self.scalars) + len(self.vectors)) > FEATURES:
            raise InvalidInputError("", f"has {count} features, and the limit is {FEATURES}")
        if self.vectors:
            self.vectors.sort()
            if (count := sum(len(vector) for _, vector in self.vectors) // 4) > 2 * LIST_LENGTH:
                raise InvalidInputError("", f"has {count} numbers in lists, and the limit is {2 * LIST_LENGTH}")

    def _add_object(self, features: dict[str, Any], parent: Path) -> None:
        if len(parent) > NESTING:
            raise InvalidInputError(_field(parent), f"is nested more than {NESTING} objects deep")
        scalars, names = self.scalars, self.names
        for name, value in features.items():
            kind = type(value)
            if kind is str:
                scalars.append(_category(parent, name, value if len(value) <= NAME_LENGTH else _digest(value)))
            elif kind is float or kind is int:
                if not -MAGNITUDE <= value <= MAGNITUDE:
                    raise InvalidInputError(_field((*parent, name)), f"{OUT_OF_RANGE}; send an identifier as text")
                scalars.append(_number_head(parent, name) + _value(value))
            elif kind is bool:
                scalars.append(_category(parent, name, value))
            else:
                self._add_compound(parent, name, value)
                continue
            if names is not None:
                suffix = f"={value[:NAME_LENGTH]}" if kind is str else f"={value}".lower() if kind is bool else ""
                names.append(path_name((*parent, name)) + suffix)

    def _add_compound(self, parent: Path, name: str, value: Any) -> None:
        if value is None:
            return
        path = _child(parent, name)
        if isinstance(value, dict):
            self._add_object(value, path)
        elif isinstance(value, list | tuple):
            if value and isinstance(value[0], str):
                self._add_tags(path, value)
            elif value:
                self.vectors.append((path, stored_vector(value, _field(path))))
        elif isinstance(value, bytes):
            self.vectors.append((path, value))
        else:
            raise InvalidInputError(_field(path), "must be a number, text, a boolean, a list, an object or null")

    def _add_tags(self, path: Path, tags: Sequence[Any]) -> None:
        for index, tag in enumerate(tags):
            if type(tag) is not str:
                raise InvalidInputError(f"{_field(path)}[{index}]", "must be text, like the first of its list")
        parent = path[:-1]
        for tag in sorted(set(tags)):
            self._add_object({path[-1]: tag}, parent)


def stable_hash(*parts: Any) -> int:
    """64 bits that are the same in every process. MessagePack keeps the parts apart, whatever text they hold."""
    return int.from_bytes(blake2b(msgspec.msgpack.encode(parts), digest_size=8).digest())


def path_name(path: Path) -> str:
    return ".".join(path)


@lru_cache(CACHED)
def identity_terms(arm: str) -> bytes:
    """The terms that open every arm that is not a plain list."""
    return PRESENT + _head(stable_hash("id", arm), 2, IDENTITY, IDENTITY_SHARE) + _value(1)


def number_term(path: Path, value: float) -> bytes:
    return _number_head(path[:-1], path[-1]) + _value(value)


def vector_terms(path: Path, matrix: Floats, *, whole: bool = True) -> Terms:
    """For each row, a term per coordinate and a sketch if it is long. Unless `whole`, the sketch replaces it."""
    width = matrix.shape[1]
    kind = LISTED if path == FEATURES_ROOT else NUMBER
    terms = np.empty((len(matrix), _coordinates(width, whole) + _sums(width)), TERM)
    _fill_vector_terms(terms, matrix, _vector_key(path, width), kind, _coordinates(width, whole))
    return terms


def vector_names(path: Path, width: int, *, whole: bool = True) -> list[str]:
    name = path_name(path)
    coordinates = [f"{name}[{index}]" for index in range(_coordinates(width, whole))]
    return coordinates + [f"{name}[sketch {index}]" for index in range(_sums(width))]


@njit(cache=True)
def mix(first: Key, second: Key) -> np.uint64:
    """One key from two, by the SplitMix64 finaliser."""
    key = np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@njit(cache=True)
def _fill_vector_terms(terms: Terms, matrix: Floats, key: int, kind: int, coordinates: int) -> None:
    width = matrix.shape[1]
    keys, signs = np.empty(width + SKETCH, np.uint64), np.empty(width + SKETCH)
    for index in range(len(keys)):
        keys[index] = mix(key, index)
        signs[index] = 1.0 if keys[index] & np.uint64(1) else -1.0
    sums = np.empty(SKETCH)
    for row in range(len(matrix)):
        for index in range(SKETCH):
            sums[index] = 0.0
        for index in range(width):
            sums[index % SKETCH] += signs[index] * matrix[row, index]
        for index in range(terms.shape[1]):
            term, place = terms[row, index], index - coordinates
            term["kind"] = kind
            if place < 0:
                term["key"], term["field"] = keys[index], key
                term["share"], term["value"] = min(LIST_SHARE / width, FEATURE_SHARE), matrix[row, index]
            else:
                term["key"], term["field"] = keys[width + place], key + 1
                term["share"], term["value"] = LIST_SHARE / SKETCH, sums[place]


def _coordinates(width: int, whole: bool) -> int:
    return width if whole or width <= SKETCH else 0


def _sums(width: int) -> int:
    return SKETCH if width > SKETCH else 0


@lru_cache(CACHED)
def _category(parent: Path, name: str, value: str | bytes | bool) -> bytes:
    path = _child(parent, name)
    # Flags share their object's field, since their names play the part of a category's values.
    field = _field_key(parent if isinstance(value, bool) else path)
    return _head(stable_hash("category", path, value), field, CATEGORY, FEATURE_SHARE) + _value(1)


@lru_cache(CACHED)
def _number_head(parent: Path, name: str) -> bytes:
    key = stable_hash("number", _child(parent, name))
    return _head(key, key >> 32, NUMBER, FEATURE_SHARE)


@lru_cache(FEATURES)
def _field_key(path: Path) -> int:
    return stable_hash("field", path) >> 32


@lru_cache(FEATURES)
def _vector_key(path: Path, width: int) -> int:
    return stable_hash("list", path, width) >> 2


def _digest(text: str) -> bytes:
    """Stands in for long text, which the cache must not hold."""
    return blake2b(text.encode()).digest()


def _child(parent: Path, name: str) -> Path:
    if not isinstance(name, str) or len(name) > NAME_LENGTH:
        raise InvalidInputError(_field(parent), f"names must be text of at most {NAME_LENGTH} characters")
    return (*parent, name)


def _field(path: Path) -> str:
    return "".join(f".{name}" for name in path[1:])
