"""The one walk over an object of features, which checks, names and encodes its terms."""

import re
import struct
from functools import partial
from operator import itemgetter
from sys import getsizeof
from typing import Any

import numpy as np
from msgspec import Struct

from denband.errors import InvalidInputError
from denband.features.keys import digest
from denband.features.memo import Memo
from denband.features.merging import TOO_DEEP, UnmergedError
from denband.features.terms import CATEGORY, CODE, LIST, NUMBER, OBJECT, TAG, TERM, opening, term_head, term_value
from denband.features.vectors import OUT_OF_RANGE, STORED, stored_vector
from denband.limits import FEATURES, LIST_LENGTH, MAGNITUDE, NAME_LENGTH, NESTING, TEXT_LENGTH, WORDS

MOST_NUMBERS = 2 * LIST_LENGTH


class Path(Struct, eq=False, gc=False):
    """Where a feature lies in its object. It is hashed by identity, which is fastest."""

    key: bytes
    parent_key: bytes
    depth: int
    # Such as `.size.length`, with each part cut to the longest name.
    name: str
    # The head of a number's term.
    head: bytes


ROOT = Path(digest(""), b"", 0, "", b"")
_OPENING = "", opening(OBJECT)
_MOST_TERMS = 1 + FEATURES
_MOST_LIST_BYTES = MOST_NUMBERS * STORED.itemsize
_ENTRY_BYTES = 400
# Named once, since the walk runs for every feature of every new object.
_NUMBERS, _LISTS = (float, int), (list, tuple)
_LEAST = -MAGNITUDE
number_term = struct.Struct(f"<{TERM.itemsize - STORED.itemsize}sf").pack
_record_of = itemgetter(1)
_find_words = re.compile(r"\w+").findall

# Each term's name, and its record.
_Named = list[tuple[str, bytes]]


def read_object(features: dict[str, Any]) -> tuple[bytes, bytes]:
    """An object's terms, and the numbers of its lists. Errors name the field from below it on, such as `.price`."""
    terms, numbers = _read(features)
    return b"".join(map(_record_of, terms)), numbers


def term_names(features: dict[str, Any], root: str) -> list[str]:
    """The name of each term after the opening one."""
    terms, _ = _read(features)
    return [root + name for name, _ in terms[1:]]


def _read(features: dict[str, Any]) -> tuple[_Named, bytes]:
    """Words and codes are further readings of features, so they come last and count against no limit."""
    terms: _Named = [_OPENING]
    words: _Named = []
    code_terms: _Named = []
    numbers = _walk(features, ROOT, terms, words, code_terms)
    return terms + words + code_terms if words or code_terms else terms, numbers


def _walk(features: dict[str, Any], parent: Path, terms: _Named, words: _Named, code_terms: _Named) -> bytes:
    """Add the object's terms, and return the numbers of its lists."""
    numbers = b""
    for name, path in layouts[parent, tuple(features)]:
        value = features[name]
        if isinstance(value, str):
            terms.append(categories[path, value])
            if " " in value:
                _walk_text(value, path, words)
        elif value is True or value is False:
            terms.append(categories[path, value])
        elif isinstance(value, _NUMBERS):
            if not _LEAST <= value <= MAGNITUDE:
                raise InvalidInputError(path.name, f"{OUT_OF_RANGE}; send an identifier as text")
            terms.append((path.name, number_term(path.head, value)))
            if not value % 1:
                code_terms.append(codes[path, value])
        elif value is not None:
            if isinstance(value, _LISTS):
                numbers += _walk_list(value, path, terms)
            elif isinstance(value, dict):
                numbers += _walk(value, path, terms, words, code_terms)
            elif isinstance(value, np.ndarray | np.generic):
                numbers += _walk({name: value.tolist()}, parent, terms, words, code_terms)
            else:
                raise InvalidInputError(path.name, "must be a number, text, a boolean, a list, an object or null")
            if len(numbers) > _MOST_LIST_BYTES:
                raise InvalidInputError("", f"has more than {MOST_NUMBERS} numbers in lists")
        if len(terms) > _MOST_TERMS:
            raise InvalidInputError("", f"has more than {FEATURES} features")
    return numbers


def _walk_list(listed: list[Any] | tuple[Any, ...], path: Path, terms: _Named) -> bytes:
    if listed and not isinstance(listed[0], str):
        if isinstance(listed[0], dict):
            raise UnmergedError
        key = digest(f"#{len(listed)}", path.key)
        terms.append((path.name, term_head(key, key, LIST, path.key, b"") + term_value(len(listed))))
        return stored_vector(listed, path.name)
    seen: set[str] = set()
    for tag in listed:
        if not isinstance(tag, str):
            index = [isinstance(each, str) for each in listed].index(False)
            raise InvalidInputError(f"{path.name}[{index}]", "must be text, like the first of its list")
        if tag not in seen:
            seen.add(tag)
            terms.append(tags[path, tag])
            if len(terms) > _MOST_TERMS:
                break
    return b""


def _walk_text(text: str, path: Path, terms: _Named) -> None:
    """Add each word once. Together they weigh as much as one category, however long the text."""
    if len(terms) < WORDS:
        words = list(dict.fromkeys(_find_words(text[:TEXT_LENGTH].casefold())))[: WORDS - len(terms)]
        value = term_value(max(len(words), 1) ** -0.5)
        terms += [(name, head + value) for name, head in [_words[path, word] for word in words]]


def _layout(names: tuple[Path, tuple[str, ...]]) -> list[tuple[str, Path]]:
    """Names are sorted, so that their order in a request cannot change even the last bit of what is learned."""
    parent, children = names
    if parent.depth == NESTING:
        raise InvalidInputError(parent.name, TOO_DEEP)
    return [(name, _paths[parent, name]) for name in sorted(children)]


def _path(child: tuple[Path, str]) -> Path:
    parent, name = child
    if not isinstance(name, str):
        raise InvalidInputError(parent.name, "names must be text")
    key = digest(f".{name}", parent.key)
    head = term_head(key, digest("number", key), NUMBER, key, b"")
    return Path(key, parent.key, parent.depth + 1, f"{parent.name}.{name[:NAME_LENGTH]}", head)


def _category(kind: int, leaf: tuple[Path, str | bool]) -> tuple[str, bytes]:
    path, value = leaf
    if isinstance(value, str):
        spelled = value[:NAME_LENGTH]
        key, field, label = digest("=" + value, path.key), path.key, digest(value)
    else:
        spelled = str(value).lower()
        # Flags share their object's field, since their names play the part of a category's values.
        key, field, label = digest(f"#{value}", path.key), digest("flags", path.parent_key), b""
    return f"{path.name}={spelled}", term_head(key, field, kind, path.key, label) + term_value(1)


def _code(leaf: tuple[Path, float]) -> tuple[str, bytes]:
    path, number = leaf
    spelled = str(int(number))
    # 0 and 1 are mostly flags, which would all match each other.
    label = b"" if number in (0, 1) else digest(spelled)
    head = term_head(digest("%" + spelled, path.key), digest("codes", path.key), CODE, path.key, label)
    return f"{path.name}={spelled}", head + term_value(1)


def _word(leaf: tuple[Path, str]) -> tuple[str, bytes]:
    """A word's name, and the head of its term."""
    path, word = leaf
    head = term_head(digest("~" + word, path.key), digest("words", path.key), TAG, path.key, digest(word))
    return f"{path.name}~{word[:NAME_LENGTH]}", head


def _path_bytes(child: tuple[Path, str], path: Path) -> int:
    _, name = child
    return _ENTRY_BYTES + getsizeof(name) + 2 * getsizeof(path.name)


def _layout_bytes(names: tuple[Path, tuple[str, ...]], layout: list[tuple[str, Path]]) -> int:
    parent, children = names
    return _ENTRY_BYTES + len(children) * (_ENTRY_BYTES + getsizeof(parent.name)) + 2 * getsizeof("".join(children))


def _leaf_bytes(leaf: tuple[Any, ...], term: tuple[str, bytes]) -> int:
    name, _record = term
    return _ENTRY_BYTES + getsizeof(leaf[1]) + 2 * getsizeof(name)


_paths = Memo(_path, _path_bytes, 2**20)
layouts = Memo(_layout, _layout_bytes, 2**20)
categories = Memo(partial(_category, CATEGORY), _leaf_bytes, 4 * 2**20)
tags = Memo(partial(_category, TAG), _leaf_bytes, 2 * 2**20)
codes = Memo(_code, _leaf_bytes, 4 * 2**20)
_words = Memo(_word, _leaf_bytes, 8 * 2**20)
