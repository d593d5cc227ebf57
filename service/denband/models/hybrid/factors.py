"""Terms to factors: the single numbers that get crossed. A list gives many, and an object's opening two."""

from hashlib import shake_128

import numpy as np

from denband.compiled import compiled
from denband.features.keys import mix
from denband.features.terms import CATEGORY, LIST, NUMBER, OBJECT, PLAIN_LIST, Numbers, Terms
from denband.features.vectors import WIDEST_PLAIN
from denband.limits import LIST_LENGTH

# `share` is a first guess at how much of the reward's variance the factor explains. `term` and `part` lead to its name.
FACTOR = np.dtype(
    [("key", "u8"), ("field", "u4"), ("role", "u4"), ("share", "f4"), ("value", "f4"), ("term", "i4"), ("part", "i4")],
    align=True,
)
Factors = Terms
# The roles from SCALED on are numbers in the caller's units. LISTED ones may have columns of their own.
CONSTANT, IDENTITY, LABEL, SCALED, LISTED = range(5)
CONSTANT_KEY = np.uint64(1)

IDENTITY_SHARE = 0.3
FEATURE_SHARE = 0.1
LIST_SHARE = 0.3
# A context factor's share is multiplied by this to give the part of an arm factor's share that their cross gets.
CONTEXT_GAIN = 3.0
# A longer list is also folded into this many sums, which stand in for it where it is too wide to use whole.
SKETCH = 16
# Each of an arm's lists may have this many inner products as factors of their own, and the arm has more to spare.
OWN_MATCHES = 4
SPARE_MATCHES = 256

_IDENTITY_FIELD = np.uint64(2)
_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_SIGNS = np.unpackbits(np.frombuffer(shake_128(b"sketch").digest(LIST_LENGTH // 8), np.uint8)) * np.float32(2) - 1


@compiled()
def room_for_factors(terms: Terms) -> tuple[int, int, int]:
    """The most factors that the context or one arm has; and the context's counts of terms and numbers."""
    most = count = context_terms = context_numbers = 0
    for at in range(len(terms)):
        kind = terms[at]["kind"]
        if kind <= PLAIN_LIST:
            count, context_terms = 2, context_terms or at
        length = int(terms[at]["value"]) if kind in (LIST, PLAIN_LIST) else 0
        count += 1 + (length + SKETCH + OWN_MATCHES if length else 0)
        context_numbers += 0 if context_terms else length
        most = max(most, count)
    return most + (SPARE_MATCHES if context_numbers else 0), context_terms, context_numbers


@compiled()
def context_factors(terms: Terms, numbers: Numbers, end: int, out: Factors) -> int:
    """The constant, whose crosses are an arm's own effects, and then the context. Returns how many."""
    count, taken = _put(out, 0, CONSTANT_KEY, CONSTANT_KEY, CONSTANT, 1.0, 1.0, 0, 0), 0
    for at in range(1, end):
        count, taken = _term_factors(terms, at, numbers, taken, False, out, count)
    for place in range(1, count):
        out[place]["key"], out[place]["field"] = ~out[place]["key"], ~out[place]["field"]
        out[place]["share"] *= CONTEXT_GAIN
    return count


@compiled()
def arm_factors(
    terms: Terms, at: int, numbers: Numbers, taken: int, identity: np.uint64, context_terms: int, out: Factors
) -> tuple[int, int, int]:
    """The factors of the arm that opens at `at`. Returns how many, and where the next arm's terms and numbers begin.

    A plain list has no id factor, and no constant either when it can go to the policy as it is.
    """
    count, first, spare = 0, at, SPARE_MATCHES
    if terms[at]["kind"] == OBJECT or context_terms > 1 or terms[at]["value"] > WIDEST_PLAIN:
        count = _put(out, count, CONSTANT_KEY, CONSTANT_KEY, CONSTANT, 1.0, 1.0, at, -1)
    if terms[at]["kind"] == OBJECT:
        count, at = _put(out, count, identity, _IDENTITY_FIELD, IDENTITY, IDENTITY_SHARE, 1.0, at, 0), at + 1
    while at < len(terms) and (at == first or terms[at]["kind"] > PLAIN_LIST):
        count, end = _term_factors(terms, at, numbers, taken, True, out, count)
        if end > taken:
            matches = _matches(terms, at, numbers, taken, context_terms, out[count : count + OWN_MATCHES + spare])
            count, spare = count + matches, spare - max(matches - OWN_MATCHES, 0)
        at, taken = at + 1, end
    return count, at, taken


def part_name(part: int, length: int) -> str:
    """What to add to the name of a list, or of a scalar (length 0), for one of its factors."""
    if part < length:
        return f"[{part}]"
    return f"[sketch {part - length}]" if length else ""


@compiled(forceinline=True)
def _term_factors(
    terms: Terms, at: int, numbers: Numbers, taken: int, whole: bool, out: Factors, count: int
) -> tuple[int, int]:
    key, field, kind, value = terms[at]["key"], np.uint64(terms[at]["field"]), terms[at]["kind"], terms[at]["value"]
    if kind in (CATEGORY, NUMBER):
        return _put(out, count, key, field, LABEL if kind == CATEGORY else SCALED, FEATURE_SHARE, value, at, 0), taken
    length, role = int(value), LISTED if kind == PLAIN_LIST else SCALED
    if whole or length <= SKETCH:
        share = min(LIST_SHARE / length, FEATURE_SHARE)
        for part in range(length):
            own = key + _STRIDE * np.uint64(part)
            count = _put(out, count, own, field, role, share, numbers[taken + part], at, part)
    if length > SKETCH:
        for part in range(length, length + SKETCH):
            total = np.float32(0)
            for place in range(part - length, length, SKETCH):
                total += _SIGNS[place] * numbers[taken + place]
            own = key + _STRIDE * np.uint64(part)
            count = _put(out, count, own, field + _STRIDE, role, LIST_SHARE / SKETCH, total, at, part)
    return count, taken + length


@compiled()
def _matches(terms: Terms, at: int, numbers: Numbers, taken: int, context_terms: int, out: Factors) -> int:
    """Inner products with the context's lists of the same length: a user's embedding with an item's.

    Those for which `out` has no room are added to the earlier ones in turn. Returns how many factors were made.
    """
    length, start, found = int(terms[at]["value"]), 0, 0
    for other in range(1, context_terms):
        if terms[other]["kind"] != LIST:
            continue
        if terms[other]["value"] == length:
            product = 0.0
            for part in range(length):
                product += float(numbers[taken + part]) * numbers[start + part]
            if found < len(out):
                key = mix(terms[at]["key"], terms[other]["key"])
                _put(out, found, key, key, SCALED, FEATURE_SHARE, np.float32(product), at, -1 - other)
            else:
                out[found % len(out)]["value"] += product
            found += 1
        start += int(terms[other]["value"])
    return min(found, len(out))


@compiled(forceinline=True)
def _put(
    out: Factors,
    count: int,
    key: np.uint64,
    field: np.uint64,
    role: int,
    share: float,
    value: float | np.float32,
    term: int,
    part: int,
) -> int:
    factor = out[count]
    factor["key"], factor["field"], factor["role"], factor["share"] = key, field, role, share
    factor["value"], factor["term"], factor["part"] = value, term, part
    return count + 1
