"""Factors that say how an arm agrees with the context: equal values, and inner products of lists."""

import numpy as np
from numpy.typing import NDArray

from denband.compiled import inlined, kernel
from denband.features.keys import mix
from denband.features.terms import LIST, Numbers, Terms
from denband.models.crosses.factors import IDENTITY_FIELD, MATCH, PRODUCT, list_length, put
from denband.models.crosses.table import Records

# An arm has room for this many of each. Further ones are added to the earlier ones in turn.
MOST_MATCHES = 32
MOST_PRODUCTS = 256

Labels = NDArray[np.int32]


@kernel
def index_labels(context: Terms, labels: Labels) -> None:
    """Fill hash slots with the places of the terms that have a label. There are over twice as many, a power of two."""
    for at in range(1, len(context)):
        if context[at].label:
            slot = context[at].label & (len(labels) - 1)
            while labels[slot]:
                slot = (slot + 1) & (len(labels) - 1)
            labels[slot] = at


@kernel
def match_factors(
    terms: Terms, start: int, end: int, identity: np.uint64, labels: Labels, out: Records, count: int
) -> int:
    """One factor for each pair of features that have values in common. The arm's opening term stands for its id."""
    first = count
    for at in range(start, end):
        label = np.uint32(identity) if at == start else terms[at].label
        feature = IDENTITY_FIELD if at == start else np.uint64(terms[at].feature)
        slot = label & (len(labels) - 1)
        while label and labels[slot]:
            other = labels[slot]
            if terms[other].label == label:
                count = _count_match(mix(feature, terms[other].feature), at, other, out, first, count)
            slot = (slot + 1) & (len(labels) - 1)
    for place in range(first, count):
        out[place].value = np.sqrt(out[place].value)
    return count


@inlined
def _count_match(key: np.uint64, at: int, other: int, out: Records, first: int, count: int) -> int:
    for place in range(first, count):
        if out[place].key == key:
            out[place].value += 1
            return count
    if count - first < MOST_MATCHES:
        return put(out, count, key, key, MATCH, 1.0, 1.0, at, other)
    out[first + np.int64(key % np.uint64(MOST_MATCHES))].value += 1
    return count


@kernel
def product_factors(
    terms: Terms, start: int, end: int, numbers: Numbers, taken: int, context_terms: int, out: Records, count: int
) -> int:
    """Inner products with the context's lists of the same length: a user's embedding with an item's."""
    found = 0
    for at in range(start, end):
        length, theirs = list_length(terms[at]), 0
        for other in range(1, context_terms if length else 0):
            if terms[other].kind == LIST and terms[other].value == length:
                product = 0.0
                for part in range(length):
                    product += float(numbers[taken + part]) * numbers[theirs + part]
                if found < MOST_PRODUCTS:
                    key = mix(terms[at].key, terms[other].key)
                    put(out, count + found, key, key, PRODUCT, 1.0, product, at, other)
                else:
                    out[count + found % MOST_PRODUCTS].value += product
                found += 1
            theirs += list_length(terms[other])
        taken += length
    return count + min(found, MOST_PRODUCTS)
