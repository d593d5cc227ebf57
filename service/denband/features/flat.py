"""A page's objects read together, one feature at a time, which is quicker than a walk over each."""

from collections.abc import Callable, Iterable
from itertools import chain, repeat
from sys import getsizeof
from typing import Any

from denband.features.memo import Memo
from denband.features.objects import ROOT, Path, categories, codes, layouts, number_term, tags
from denband.features.terms import OBJECT, TERM, opening
from denband.limits import FEATURES, MAGNITUDE

FEWEST_OBJECTS = 8
MOST_NAMES = 64
# Of each feature's values.
_REMEMBERED_BYTES = 2**16
_ENTRY_BYTES = 120
_NONE = type(None)
_LABELS, _NUMBERS, _LISTS = {str, bool, _NONE}, {int, float, _NONE}, {list, _NONE}
_OPENINGS = repeat(opening(OBJECT))


def flat_terms(objects: list[dict[str, Any]]) -> list[bytes] | None:
    """What `read_object` gives for each, if all have only categories, numbers and tags. Otherwise None."""
    names = set().union(*objects)
    if len(objects) < FEWEST_OBJECTS or not 0 < len(names) <= min(2 * len(objects[0]), MOST_NAMES):
        return None
    columns: list[Iterable[bytes]] = []
    code_columns = []
    for name, path in layouts[ROOT, tuple(names)]:
        values: list[Any] = list(map(dict.get, objects, repeat(name)))
        types = set(map(type, values))
        if types <= _NUMBERS and _are_in_range(values):
            columns.append([b"" if each is None else number_term(path.head, each) for each in values])
            code_columns.append([b"" if each is None or each % 1 else codes[path, each][1] for each in values])
        elif types <= _LABELS and (str not in types or " " not in "".join(map(str, values))):
            columns.append(map(_records_by_category[path], values))
        elif types <= _LISTS and _are_tags(values):
            distinct = map(dict.fromkeys, [each or () for each in values] if _NONE in types else values)
            columns.append(map(b"".join, map(map, repeat(_records_by_tag[path]), distinct)))
        else:
            return None
    terms = list(map(b"".join, zip(_OPENINGS, *columns, *code_columns, strict=False)))
    return terms if max(map(len, terms)) <= FEATURES * TERM.itemsize else None


def _are_in_range(numbers: list[float | None]) -> bool:
    return max(map(abs, filter(None, numbers)), default=0) <= MAGNITUDE


def _are_tags(lists: list[list[Any] | None]) -> bool:
    given = list(filter(None, lists))
    return set(map(type, chain.from_iterable(given))) <= {str} and max(map(len, given), default=0) <= FEATURES


def _records_by(terms: Memo[Any, tuple[str, bytes]]) -> Memo[Path, Callable[[Any], bytes]]:
    """For each feature, what finds the record of one of its values with no step in Python."""

    def of_feature(path: Path) -> Callable[[Any], bytes]:
        def record_of(value: Any) -> bytes:
            return b"" if value is None else terms[path, value][1]

        return Memo(record_of, lambda value, _: _ENTRY_BYTES + getsizeof(value), _REMEMBERED_BYTES).__getitem__

    return Memo(of_feature, lambda *_: _REMEMBERED_BYTES, MOST_NAMES * _REMEMBERED_BYTES)


_records_by_category, _records_by_tag = _records_by(categories), _records_by(tags)
