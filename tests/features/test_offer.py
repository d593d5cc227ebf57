import json

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from denband.errors import InvalidInputError
from denband.features.item import Item
from denband.features.memo import Memo
from denband.features.offer import Candidate, Offer, unfeatured_ids
from denband.features.stored import stored_size
from denband.features.terms import OBJECT
from denband.features.vectors import matrix_of
from denband.limits import CANDIDATES, FEATURES, LIST_LENGTH, NESTING
from tests.features.support import decoded, numbers, objects, offer_of, sent_again

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)


def nested(depth):
    return {"a": nested(depth - 1) if depth > 1 else 1}


def refusal(*arguments):
    with pytest.raises(InvalidInputError) as caught:
        Offer(*arguments)
    return caught.value


MALFORMED_OBJECTS = [
    ({"price": 1e16}, ".price", "magnitude"),
    ({"user": 10**30}, ".user", "as text"),
    ({"size": {"depth": -2e15}}, ".size.depth", "magnitude"),
    ({"embedding": [1, 2, 1e99]}, ".embedding[2]", "magnitude"),
    ({"embedding": [1, "2"]}, ".embedding[1]", "number"),
    ({"embedding": [1, None]}, ".embedding[1]", "number"),
    ({"embedding": [[1], [2]]}, ".embedding[0]", "number"),
    ({"embedding": [True]}, ".embedding[0]", "number"),
    ({"embedding": [0] * (LIST_LENGTH + 1)}, ".embedding", str(LIST_LENGTH)),
    ({name: [0] * LIST_LENGTH for name in "abc"}, "", "numbers in lists"),
    ({"tags": ["a", 1]}, ".tags[1]", "text"),
    ({"tags": [str(tag) for tag in range(FEATURES + 5)]}, "", str(FEATURES)),
    ({str(name): 1 for name in range(FEATURES + 1)}, "", str(FEATURES)),
    (nested(NESTING + 1), ".a" * NESTING, "nested"),
]
MALFORMED_LISTS = [
    ([], "", "from 1"),
    ([1, "x"], "[1]", "number"),
    ([1, None], "[1]", "number"),
    ([1, [2]], "[1]", "number"),
    ([1, -1e16], "[1]", "magnitude"),
    ([1, 2, 3], "", "3 numbers"),
    ([0] * (LIST_LENGTH + 1), "", str(LIST_LENGTH)),
    ("text", "", "list of numbers"),
    (7, "", "list of numbers"),
]


@pytest.mark.parametrize("neighbour", [[1, 2], {"fine": 1}])
@pytest.mark.parametrize(("features", "field", "cause"), MALFORMED_OBJECTS + MALFORMED_LISTS)
def test_malformed_features_are_named(features, field, cause, neighbour):
    over_http = decoded([{"id": arm, "features": own} for arm, own in enumerate([neighbour, [1, 2], features])])
    for candidates in (over_http, over_http[::2], [Candidate(0, [1, 2]), Candidate(1, features)]):
        if cause == "3 numbers" and len(candidates) == 2 and isinstance(neighbour, dict):
            continue
        error = refusal(candidates)
        assert error.field == f"candidates[{len(candidates) - 1}].features{field}"
        assert cause in error.cause


@pytest.mark.parametrize(("context", "field", "cause"), MALFORMED_OBJECTS)
def test_malformed_contexts_are_named(context, field, cause):
    error = refusal(["a"], context)
    assert (error.field, cause in error.cause) == (f"context{field}", True)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
def test_values_that_json_cannot_spell_are_refused(value):
    assert refusal([Candidate("a", [0, value])]).field == "candidates[0].features[1]"
    assert refusal([Candidate("a", np.array([0, value]))]).field == "candidates[0].features[1]"
    assert refusal([Candidate("a", {"x": value})]).field == "candidates[0].features.x"
    assert refusal(["a"], {"x": [value]}).field == "context.x[0]"


@pytest.mark.parametrize("features", [b"[1e999]", b'{"x": 1e999}', b'{"x": "\xff"}', b"[true]", b"[" * 99 + b"]" * 99])
def test_awkward_json_is_refused(features):
    assert refusal(decoded(b'[{"id": 1, "features": %b}]' % features)).field.startswith("candidates[0].features")


@pytest.mark.parametrize(
    ("candidates", "field"),
    [
        ([], "candidates"),
        (list(range(CANDIDATES + 1)), "candidates"),
        (["a", "b", "a"], "candidates[2].id"),
        ([7, Candidate("7")], "candidates[1].id"),
        (["a", "x" * 257], "candidates[1].id"),
        ([10**300], "candidates[0].id"),
        (["\ud800"], "candidates[0].id"),
    ],
)
def test_malformed_ids_are_named(candidates, field):
    assert refusal(candidates).field == field


def test_input_at_the_limits_is_taken():
    assert offer_of([1e15] * LIST_LENGTH).list_length == LIST_LENGTH
    assert offer_of(nested(NESTING), {str(name): -1e15 for name in range(FEATURES)}).list_length is None
    assert Offer(["é" * 256, *range(CANDIDATES - 1)]).ids[1] == "0"


@seeded
@given(st.lists(st.lists(numbers, min_size=3, max_size=3), min_size=1, max_size=5), st.sampled_from([None, 2]))
def test_lists_are_read_as_a_json_decoder_would(rows, indent):
    candidates = decoded([{"id": arm, "features": row} for arm, row in enumerate(rows)], indent=indent)
    matrix = matrix_of([candidate.features for candidate in candidates])
    np.testing.assert_array_equal(matrix, np.array(rows, np.float64).astype(np.float32))


@pytest.mark.parametrize("text", ["1E+2", "-0", "1e-400", "0." + "0" * 400 + "1", "1" * 400 + "e-395"])
def test_any_spelling_of_a_number_is_read(text):
    assert Offer(decoded(f'[{{"id": 1, "features": [{text}]}}]')).matrix[0, 0] == np.float32(float(text))


@seeded
@given(objects, objects, st.booleans(), st.sampled_from([None, 1]))
def test_the_spelling_and_route_of_an_object_change_nothing(features, context, ensure_ascii, indent):
    sent = decoded([{"id": "a", "features": features}], ensure_ascii=ensure_ascii, indent=indent)
    offers = [
        Offer(sent, context),
        Offer([Candidate("a", dict(reversed(features.items())))], dict(reversed(context.items()))),
        Offer(["a"], context, {"a": Item.of(features, "item")}),
    ]
    assert len({msgspec.msgpack.encode((offer.stored_features(0), offer.stored_context)) for offer in offers}) == 1
    assert len({np.sort(offer.terms()[0]).tobytes() for offer in offers}) == 1


@seeded
@given(st.text(max_size=256), st.none() | objects | st.lists(numbers, min_size=1), objects)
def test_what_is_stored_can_be_sent_again(arm, features, context):
    offer = Offer([Candidate(arm, features)], context)
    again, features, context = json.loads(json.dumps(sent_again(offer, 0)))
    repeat = Offer(decoded([{"id": again, "features": features}]), context)
    for first, second in zip(offer.terms(), repeat.terms(), strict=True):
        np.testing.assert_array_equal(first, second)


def test_no_two_features_share_a_key():
    lookalikes = [
        *({"a": value} for value in ["b", "b=c", "true", True, False, 1, "1", [1], [1, 1], "", 'b"', "b\\"]),
        *({name: "c"} for name in ["a=b", "a.b", "ab", "", 'a":"b']),
        {"a": {"b": "c"}},
        {"a": {"b": 1}},
        {"": {"": "c"}},
        {"b": "a"},
        *({"sku": str(number)} for number in range(9_000)),
    ]
    terms = offer_of(*lookalikes).terms()[0]
    keys = terms["key"][terms["kind"] != OBJECT].tolist()
    # The two whole numbers are codes as well.
    assert len(set(keys)) == len(keys) == len(lookalikes) + 2


def test_nothing_and_null_are_absent_and_a_tag_counts_once():
    full = offer_of({"a": None, "b": [], "c": {}, "tags": ["x", "x"]}, context={"user": None})
    np.testing.assert_array_equal(full.terms()[0]["key"], offer_of({"tags": "x"}).terms()[0]["key"])
    assert offer_of([1, 2], context={"user": None}).plain


def test_registered_features_stand_in_for_those_left_out():
    candidates = decoded(["a", 7, {"id": "c", "features": None}, {"id": "d", "features": [5, 6]}, {"id": "e"}])
    assert unfeatured_ids(candidates) == ["a", "7", "c", "e"]
    items = {"a": Item.of([1, 2], ""), "7": None, "c": Item.of({"x": 1}, ""), "d": Item.of([0, 0], "")}
    with pytest.raises(KeyError):
        Offer(candidates, None, items)
    offer = Offer(candidates, None, items | {"e": None})
    assert [sent_again(offer, index)[1] for index in range(5)] == [[1, 2], None, {"x": 1}, [5, 6], None]
    assert offer.list_length == 2


def test_a_short_request_cannot_call_up_unbounded_features():
    for features in ([0] * LIST_LENGTH, {"embedding": [0] * LIST_LENGTH}):
        ids = [str(arm) for arm in range(CANDIDATES)]
        assert refusal(ids, None, dict.fromkeys(ids, Item.of(features, ""))).field == "candidates"


def test_long_lists_are_stored_in_four_bytes_a_number():
    embedding = np.random.default_rng(0).normal(size=768).tolist()
    assert stored_size(offer_of(embedding).stored_features(0)) == 4 * 768
    assert stored_size(offer_of([1], context={"user": embedding}).stored_context) < 4 * 768 + 20


def test_the_schema_describes_features():
    schema = msgspec.json.schema(Candidate)["$defs"]["Candidate"]["properties"]["features"]
    assert {option["type"] for option in schema["anyOf"]} == {"array", "object", "null"}


def test_an_object_seen_before_is_not_read_again_but_a_plain_list_is():
    first, second = (decoded([{"id": 1, "features": {"x": 1}}, {"id": 2, "features": [1]}]) for _ in range(2))
    shared = [
        Item.of(one.features, "") is Item.of(other.features, "") for one, other in zip(first, second, strict=True)
    ]
    assert shared == [True, False]


def test_values_that_python_finds_equal_are_not_confused():
    values = [True, 1, [1], False, 0]
    assert len({Offer(["a"], {"x": value}).terms()[0].tobytes() for value in values}) == len(values)


def test_a_memo_stays_within_its_bytes():
    memo = Memo(str.upper, lambda key, _: len(key), 100)
    for key in [*map(str, range(500)), "x" * 101, "last"]:
        assert memo[key] == key.upper()
        assert sum(map(len, memo)) <= 100
    assert "last" in memo
