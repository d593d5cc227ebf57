import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from denband.errors import InvalidInputError
from denband.features.flat import FEWEST_OBJECTS, flat_terms
from denband.features.item import Item
from denband.features.objects import read_object
from denband.limits import FEATURES
from tests.features.support import numbers, offer_of

words = st.text("abTrue1", max_size=4)
flat_objects = st.fixed_dictionaries(
    {"brand": st.none() | words | st.booleans(), "price": st.none() | numbers | st.integers(0, 2)},
    optional={"tags": st.none() | st.lists(words, max_size=4), "age": numbers},
)
USUAL = [{"brand": "acme", "price": 2.5, "tags": ["new"]}] * FEWEST_OBJECTS


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.lists(flat_objects, min_size=FEWEST_OBJECTS, max_size=FEWEST_OBJECTS + 2))
def test_objects_read_together_give_the_terms_of_each_alone(objects):
    assert flat_terms(objects) == [read_object(each)[0] for each in objects]


@pytest.mark.parametrize(
    "odd",
    [{"brand": "two words"}, {"brand": 1}, {"price": True}, {"tags": [1.5]}, {"tags": [{"a": 1}]}, {"size": {"eu": 4}}],
)
def test_one_object_of_another_form_is_read_as_it_would_be_alone(odd):
    offer, alone = offer_of(*USUAL, odd), Item.of(odd, "")
    assert offer.terms()[0].tobytes().endswith(alone.terms)
    assert offer.stored_features(len(USUAL)) == alone.stored


@pytest.mark.parametrize(
    ("bad", "place"),
    [
        ({"price": -1e16}, ".price"),
        ({"tags": ["a", 1]}, ".tags[1]"),
        ({"tags": list(map(str, range(FEATURES + 1)))}, ""),
    ],
)
def test_a_bad_object_among_good_ones_is_named(bad, place):
    with pytest.raises(InvalidInputError) as caught:
        offer_of(*USUAL, bad)
    assert caught.value.field == f"candidates[{len(USUAL)}].features{place}"
