"""Candidates' ids, checked."""

from collections import Counter
from typing import Any

from denband.errors import InvalidInputError
from denband.limits import NAME_LENGTH

_TOO_MANY_DIGITS = 10 ** (NAME_LENGTH - 1)


def checked_ids(ids: list[Any]) -> list[str]:
    """The ids as text. Raises `InvalidInputError` for one that is no id, or comes twice."""
    if not _all_short_text(ids):
        ids = [_checked_id(arm, index) for index, arm in enumerate(ids)]
    if len(set(ids)) < len(ids):
        repeated = Counter(ids).most_common(1)[0][0]
        first = ids.index(repeated)
        raise InvalidInputError(
            f"candidates[{ids.index(repeated, first + 1)}].id", f"repeats {repeated!r}, the id of candidates[{first}]"
        )
    return ids


def _all_short_text(ids: list[Any]) -> bool:
    """The usual case, checked without a loop in Python."""
    try:
        return len("".join(ids).encode()) <= NAME_LENGTH or max(map(len, ids)) <= NAME_LENGTH
    except (TypeError, UnicodeEncodeError):
        return False


def _checked_id(arm: Any, index: int) -> str:
    if type(arm) is int and abs(arm) < _TOO_MANY_DIGITS:
        return str(arm)
    if not isinstance(arm, str) or len(arm) > NAME_LENGTH or arm.encode(errors="replace").decode() != arm:
        cause = f"must be a whole number, or Unicode text of at most {NAME_LENGTH} characters"
        raise InvalidInputError(f"candidates[{index}].id", cause)
    return arm
