"""The group as one more feature of the context, which is how a pool tells its groups apart."""

from sys import getsizeof

from msgspec import structs

from denband.errors import UnreadableStateError
from denband.features.item import BARE, Item
from denband.features.memo import Memo
from denband.features.offer import Offer
from denband.features.stored import StoredFeatures, stored_object, to_json_values

# No caller has a use for this name. One that sends it anyway skews only its own page, since learning overwrites it.
FEATURE = "\0group"

_OPENING_BYTES = len(BARE.terms)


def stored_in_group(context: StoredFeatures, group: str) -> StoredFeatures:
    """A context that is already at the limit of features goes without."""
    if isinstance(context, dict):
        extended: StoredFeatures = context | {FEATURE: group}
    else:
        extended = stored_object((to_json_values(context) or {}) | {FEATURE: group}, 0)
    try:
        Item.from_stored(extended)
    except UnreadableStateError:
        return context
    return extended


def to_score(offer: Offer, group: str) -> Offer:
    """The group's terms are spliced in, which spares a page the reading of its context again."""
    context = offer.context
    terms = _terms_of[group] + context.terms[_OPENING_BYTES:]
    return offer.in_context(structs.replace(context, terms=terms))


def to_explain(offer: Offer, group: str) -> Offer:
    return offer.in_context(Item.from_stored(stored_in_group(offer.stored_context, group)))


def plainly_named(feature: str) -> str:
    return feature.replace(f"context.{FEATURE}", "group")


_terms_of: Memo[str, bytes] = Memo(
    lambda group: Item.of({FEATURE: group}, "group").terms,
    lambda group, terms: getsizeof(group) + getsizeof(terms),
    4 * 2**20,
)
