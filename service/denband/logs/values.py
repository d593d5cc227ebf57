"""Cells as people and their programs write them. A cell that cannot be read raises `ValueError` with the cause."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, Literal

import msgspec
from dateutil import parser

from denband import limits

DateOrder = Literal["day-first", "month-first"]

_EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-"}
_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# Thousands are plain to see when decimals follow with another mark: 1,234.5 or 1.234,5.
_GROUPED = re.compile(r"[+-]?\d{1,3}(?P<separator>[,.'\s])\d{3}((?P=separator)\d{3})*(?!(?P=separator))[.,]\d+")
_NUMERIC = (float, int, str, Decimal)
_CODE = re.compile(r"0\d+")
# Any number but one that reads as YYYYMMDD.
_COUNT = re.compile(r"(?!20\d\d[01]\d[0-3]\d$)\d+([.,]\d*)?([eE]\+?\d+)?")
_YEAR_FIRST = re.compile(r"\d{4}")
# In seconds this is the year 5138, and in milliseconds 1973.
_EARLIEST_SECONDS = 1e8
_LATEST_SECONDS = 1e11
_decode_json = msgspec.json.Decoder().decode


def is_empty(cell: Any) -> bool:
    return cell is None or cell != cell or (type(cell) is str and cell.strip().casefold() in _EMPTY)


def number(cell: Any) -> float | None:
    """None for an empty cell."""
    if type(cell) in (float, int) and -limits.MAGNITUDE <= cell <= limits.MAGNITUDE:
        return float(cell)
    if is_empty(cell):
        return None
    if not isinstance(cell, _NUMERIC):
        raise ValueError("must be a number")
    value = _parse_number(cell.strip()) if isinstance(cell, str) else cell
    if not -limits.MAGNITUDE <= value <= limits.MAGNITUDE:
        raise ValueError(f"{cell} is not between -{limits.MAGNITUDE:g} and {limits.MAGNITUDE:g}")
    return float(value)


def probability(cell: Any) -> float | None:
    value = number(cell)
    if value is not None and not 0 < value <= 1:
        raise ValueError(f"{cell} is not a probability above 0 and at most 1")
    return value


def position(cell: Any) -> int:
    """The slot, counted from 0, of a position counted from 1."""
    value = number(cell)
    if value is not None and not (value.is_integer() and 1 <= value <= limits.SLOTS):
        raise ValueError(f"{cell} is not a whole number from 1 to {limits.SLOTS}")
    return 0 if value is None else int(value) - 1


def name(cell: Any) -> str | None:
    """An id or a group. None for a blank cell."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    if cell is not None and type(cell) not in (str, int):
        raise ValueError("must be text or a whole number")
    text = "" if cell is None else str(cell)
    if len(text) > limits.NAME_LENGTH:
        raise ValueError(f"is longer than {limits.NAME_LENGTH} characters")
    return text or None


def feature(cell: Any) -> Any:
    """Text that spells a number is one, unless it is a code such as 007."""
    if is_empty(cell):
        return None
    if isinstance(cell, str | Decimal) and not _CODE.fullmatch(str(cell)):
        with suppress(ValueError):
            return number(cell)
    return cell.isoformat() if isinstance(cell, date) else cell


def nested(cell: Any) -> Any:
    """A list or an object, which a flat file holds as JSON. A list may also be written a|b|c."""
    if type(cell) is not str:
        return cell
    if is_empty(cell):
        return None
    return _decode_json(cell) if cell[0] in "[{" else [part.strip() for part in cell.split("|")]


def timestamp(cell: Any, order: DateOrder | None) -> float | None:
    """Seconds since 1970. A time without a zone is UTC, and a placeholder such as 0001-01-01 is no time."""
    if is_empty(cell):
        return None
    if isinstance(cell, str):
        cell = _parse_time(cell.strip(), order)
    if isinstance(cell, datetime):
        seconds = (cell if cell.tzinfo else cell.replace(tzinfo=UTC)).timestamp()
        return seconds if 0 <= seconds < _LATEST_SECONDS else None
    if isinstance(cell, date):
        return timestamp(datetime(cell.year, cell.month, cell.day), order)
    if not isinstance(cell, float | int) or not 0 <= cell < _LATEST_SECONDS * 1e9:
        raise ValueError(f"{cell} is not a time")
    while cell >= _LATEST_SECONDS:
        cell /= 1_000
    # A smaller number is a step count or a spreadsheet's day number, not a day in the early 1970s.
    return float(cell) if cell >= _EARLIEST_SECONDS else None


def _parse_number(text: str) -> float:
    if text.casefold() in _TRUTHS:
        return _TRUTHS[text.casefold()]
    if _THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise ValueError(f"{text!r} could be thousands or decimals; write it with a decimal point and no separators")
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["separator"], "")
    try:
        return float(text.removesuffix("%").replace(",", ".").replace("−", "-")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise ValueError(f"{text!r} is not a plain number") from None


def _parse_time(text: str, order: DateOrder | None) -> datetime | float:
    if _COUNT.fullmatch(text):
        return float(text.replace(",", "."))
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return _parse_loose_time(text, order)


def _parse_loose_time(text: str, order: DateOrder | None) -> datetime:
    try:
        month_first, day_first = (parser.parse(text, dayfirst=first) for first in (False, True))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a time; write it like 2026-01-31T09:30:00Z") from None
    if _YEAR_FIRST.match(text):
        return month_first
    if month_first != day_first and order is None:
        raise ValueError(f"{text!r} could be day first or month first; say which with --dates")
    return day_first if order == "day-first" else month_first
