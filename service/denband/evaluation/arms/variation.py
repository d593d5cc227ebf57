"""The features that vary among some contexts or items, each with a few typical values: its *levels*."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from math import floor, log10
from typing import Any

import numpy as np
from msgspec import Struct

MOST_LEVELS = 6
NUMBER_LEVELS = 4
# The numbers of a longer list, such as an embedding, mean nothing to a reader.
LONGEST_NAMED_LIST = 64
LONGEST_LABEL = 60
# One visitor's few pages can make a value common. So a feature with more values than this is taken for a user's id,
# and so is a value with this many digits, or with an @.
MOST_VISITORS_VALUES = 32
DIGITS_OF_AN_ID = 6


class _Tag(Struct, frozen=True):
    text: str


# Names in objects. The last part may be a place in a list of numbers, or a tag in a list of texts.
Path = tuple[str | int | _Tag, ...]


class Level(Struct, frozen=True):
    # Such as "mobile", and "device is mobile".
    label: str
    phrase: str
    value: Any
    # The places of the objects that have it.
    members: list[int]


class Feature(Struct, frozen=True):
    name: str
    path: Path
    levels: list[Level]


def varying_features(objects: Iterable[Any], least_members: int, *, of_visitors: bool = False) -> list[Feature]:
    """A value that fewer objects have is no level. Nor, in visitors' contexts, is one that may identify a person."""
    values: defaultdict[Path, dict[int, Any]] = defaultdict(dict)
    count = 0
    for count, each in enumerate(objects, 1):
        for path, value in _leaves(each, ()):
            values[path][count - 1] = value
    features = (_feature(path, found, count, least_members, of_visitors) for path, found in values.items())
    return [feature for feature in features if len(feature.levels) > 1]


def with_value(holder: Any, path: Path, value: Any) -> Any:
    """A copy of an object or a list, in which the feature has this value."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        members = holder if isinstance(holder, dict) else {}
        return members | {step: with_value(members.get(step), rest, value)}
    listed = holder if isinstance(holder, list) else []
    if isinstance(step, _Tag):
        return [tag for tag in listed if isinstance(tag, str) and tag != step.text] + [step.text] * bool(value)
    has_place = step < len(listed) and value is not None and not isinstance(listed[0], str)
    return [*listed[:step], value, *listed[step + 1 :]] if has_place else holder


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, (*path, name))
    elif isinstance(value, list):
        if value and isinstance(value[0], str):
            yield from (((*path, _Tag(tag)), True) for tag in value)
        elif len(value) <= LONGEST_NAMED_LIST:
            yield from (((*path, place), number) for place, number in enumerate(value))
    elif value is not None:
        yield path, value


def _feature(path: Path, values: dict[int, Any], count: int, least_members: int, of_visitors: bool) -> Feature:
    name, distinct = _name(path), Counter(values.values())
    if len(values) < least_members:
        return Feature(name, path, [])
    if len(distinct) > MOST_LEVELS and all(type(value) in (int, float) for value in distinct):
        return Feature(name, path, _ranges(name, values))
    if of_visitors and (len(distinct) > MOST_VISITORS_VALUES or _looks_like_id(name)):
        return Feature(name, path, [])
    members = defaultdict(list)
    for place in range(count):
        members[values.get(place)].append(place)
    if of_visitors:
        for value in [value for value in members if _looks_like_id(_spelled(value))]:
            del members[value]
    if isinstance(path[-1], int):
        members.pop(None, None)
    common = sorted(members.items(), key=lambda item: -len(item[1]))[:MOST_LEVELS]
    levels = [Level(*_words(path, value), value, places) for value, places in common if len(places) >= least_members]
    return Feature(name, path, sorted(levels, key=lambda level: (isinstance(level.value, str), _rank(level.value))))


def _looks_like_id(text: str) -> bool:
    return "@" in text or sum(map(str.isdigit, text)) >= DIGITS_OF_AN_ID


def _ranges(name: str, values: dict[int, Any]) -> list[Level]:
    """Of about equal size. Each stands at its middle value."""
    places, numbers = np.array(list(values)), np.array(list(values.values()), float)
    cuts = np.unique(np.quantile(numbers, np.arange(1, NUMBER_LEVELS) / NUMBER_LEVELS, method="lower"))
    ranges, levels = cuts.searchsorted(numbers), []
    # A range's ends are single visitors' values, such as an id or an income, so they get two digits of the spread.
    decimals = 1 - floor(log10(np.ptp(numbers) or 1))
    for index in np.unique(ranges):
        within = np.sort(numbers[ranges == index]).tolist()
        label = " to ".join(dict.fromkeys(_spelled(round(end, decimals)) for end in (within[0], within[-1])))
        levels.append(Level(label, f"{name} is {label}", within[len(within) // 2], places[ranges == index].tolist()))
    return levels


def _name(path: Path) -> str:
    name = ".".join(_spelled(step) for step in path if isinstance(step, str)) or "features"
    if isinstance(last := path[-1], _Tag):
        return f"{name}: {_spelled(last.text)}"
    return f"{name}[{last}]" if isinstance(last, int) else name


def _words(path: Path, value: Any) -> tuple[str, str]:
    if isinstance(tag := path[-1], _Tag):
        return "yes" if value else "no", f"{_name(path[:-1])} {'include' if value else 'lack'} {_spelled(tag.text)}"
    return _spelled(value), f"{_name(path)} is {_spelled(value)}"


def _spelled(value: Any) -> str:
    if isinstance(value, str):
        return value if len(value) <= LONGEST_LABEL else value[:LONGEST_LABEL] + "…"
    if value is None:
        return "not given"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:z.3g}"


def _rank(value: Any) -> Any:
    return float("inf") if value is None else value
