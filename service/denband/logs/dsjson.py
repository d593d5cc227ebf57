"""Vowpal Wabbit's DSJSON, as also written by Azure Personalizer."""

from typing import Any

import msgspec
from msgspec import Struct, field

from denband.errors import InvalidInputError
from denband.logs.sources import Record


class _Line(Struct):
    context: dict[str, Any] = field(name="c")
    cost: float = field(name="_label_cost")
    probability: float | None = field(name="_label_probability", default=None)
    index: int | None = field(name="_labelIndex", default=None)
    # These count from 1, and `ranked` begins with the action that was shown.
    action: int | None = field(name="_label_Action", default=None)
    ranked: list[int] = field(name="a", default_factory=list)
    chances: list[float] = field(name="p", default_factory=list)
    time: Any = field(name="Timestamp", default=None)


def recognised(record: Record) -> bool:
    return "_label_cost" in record or "_outcomes" in record or "RewardValue" in record


def translated(record: Record) -> Record:
    """The row in the service's own terms. It is empty for a stray reward or a decision that was never shown."""
    if "_outcomes" in record:
        raise InvalidInputError("_outcomes", "lines with several slots do not give each slot's own probability")
    if record.get("_skipLearn") or "_label_cost" not in record:
        return {}
    try:
        line = msgspec.convert(record, _Line)
        actions = msgspec.convert(line.context.get("_multi"), list[dict[str, Any]])
    except msgspec.ValidationError as error:
        raise InvalidInputError("", f"needs `_label_cost` and a list of objects in `c._multi`: {error}") from None
    index = line.index if line.index is not None else (line.action or next(iter(line.ranked), 0)) - 1
    if not 0 <= index < len(actions):
        raise InvalidInputError("_labelIndex", f"{index} is not among the {len(actions)} actions of `c._multi`")
    tags = [str(action["_tag"]) for action in actions if "_tag" in action]
    ids = tags if len(set(tags)) == len(actions) else [str(number) for number in range(1, len(actions) + 1)]
    return {
        "time": line.time,
        "candidates": [{"id": arm, "features": _features(action)} for arm, action in zip(ids, actions, strict=True)],
        "context": _features(line.context),
        "arm": ids[index],
        "probability": next(iter(line.chances), None) if line.probability is None else line.probability,
        "reward": 0 - line.cost,
    }


def _features(namespace: dict[str, Any]) -> dict[str, Any]:
    """Names that start with an underscore are not features, and a list of objects is one namespace."""
    features: dict[str, Any] = {}
    for name, value in namespace.items():
        if name == "_text" and isinstance(value, str):
            features["text"] = value.split()
        elif name.startswith("_"):
            continue
        elif isinstance(value, list) and value and all(isinstance(part, dict) for part in value):
            features[name] = _features({key: inner for part in value for key, inner in part.items()})
        else:
            features[name] = _features(value) if isinstance(value, dict) else value
    return features
