"""However wide a request is, all of it is used, and the work is bounded."""

import numpy as np
import pytest

from denband.features import item
from denband.features.offer import Candidate, Offer
from denband.limits import ALWAYS_CROSSED, FEATURES
from denband.models.crosses.factors import IDENTITY
from denband.models.crosses.matches import MOST_PRODUCTS
from denband.models.model import Observation
from denband.models.registry import model_from_state, new_model
from denband.models.sparse import scorer
from denband.models.sparse.learner import blank_arrays
from denband.models.sparse.meeting import meet
from denband.policies.registry import DEFAULT_POLICY


def numbered(count, value):
    return {f"f{index:04}": value for index in range(count)}


def calls_to(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


@pytest.mark.parametrize("width", [128, 200])
@pytest.mark.parametrize(
    "candidates", [["a", "b"], [Candidate("a", [1, 0]), Candidate("b", [0, 1])]], ids=["ids", "lists"]
)
def test_the_last_feature_of_a_wide_context_can_decide(width, candidates):
    model = new_model(DEFAULT_POLICY, {})
    offers = [Offer(candidates, numbered(width, "same") | {"wants": wanted}) for wanted in "ab"]
    lessons = [Observation.of(offers[wanted], arm, 0, float(arm == wanted)) for wanted in (0, 1) for arm in (0, 1)]
    model.learn(lessons * 150)
    for wanted, offer in enumerate(offers):
        _, means = model.scorer().score(offer)
        assert means[wanted] > means[1 - wanted] + 0.1


def test_the_last_feature_of_the_widest_context_is_used():
    model = new_model(DEFAULT_POLICY, {})
    offers = [Offer(["a"], numbered(FEATURES - 1, "same") | {"wants": wanted}) for wanted in "ab"]
    model.learn([Observation.of(offers[0], 0, 0, 1.0), Observation.of(offers[1], 0, 0, 0.0)] * 20)
    (wanted,), (unwanted,) = (model.scorer().score(offer)[1] for offer in offers)
    assert wanted > unwanted


def test_the_inner_product_with_a_sixth_list_is_learned():
    rng, model = np.random.default_rng(0), new_model(DEFAULT_POLICY, {})

    def visit():
        taste, items = rng.normal(size=64), rng.normal(size=(2, 64))
        context = numbered(5, [1.0] * 64) | {"taste": taste}
        return Offer([Candidate(arm, {"text": items[arm]}) for arm in (0, 1)], context), items @ taste / 8

    model.learn([Observation.of(offer, 0, 0, rewards[0]) for offer, rewards in (visit() for _ in range(500))])
    visits = [visit() for _ in range(100)]
    means = [model.scorer().score(offer)[1] for offer, _ in visits]
    assert np.corrcoef(np.ravel(means), np.ravel([rewards for _, rewards in visits]))[0, 1] > 0.6


def test_inner_products_beyond_the_room_for_them_are_added_to_others():
    def measured(lists):
        model = new_model(DEFAULT_POLICY, {})
        model.learn([Observation.of(Offer([Candidate("a", {"v": [2, 0]})], numbered(lists, [3, 1])), 0, 0, 0.0)])
        values = model.sparse.beliefs.vocabulary.scales.used["last"]
        return values[values >= 6]

    products = measured(MOST_PRODUCTS + 50)
    assert len(products) == MOST_PRODUCTS
    assert products.sum() == 6 * (MOST_PRODUCTS + 50)


@pytest.mark.parametrize("features", [numbered(FEATURES, 1.5), [1.0] * 500], ids=["object", "list"])
def test_a_wide_arm_meets_all_of_a_wide_context_in_bounded_room(features):
    offer = Offer([Candidate("a", features)], numbered(FEATURES, [1.0] * 4))
    factors, partners, crosses = meet(*offer.terms(), 0, blank_arrays()[0], False)
    assert len(crosses) <= len(factors) * (ALWAYS_CROSSED + 2) + 2 * len(partners)
    # The constant meets them all anyway.
    assert len(set(crosses["partner"][factors["role"][crosses["factor"]] >= IDENTITY].tolist())) == len(partners)


def test_scoring_and_learning_share_out_a_wide_context_alike():
    rng, model = np.random.default_rng(0), new_model("linucb", {})
    candidates = [Candidate(arm, numbered(width, "x")) for arm, width in enumerate([2, 120, 125])]
    offer = Offer(candidates, numbered(300, "y"))
    model.learn([Observation.of(offer, turn % 3, 0, rng.random()) for turn in range(9)])
    for arm, mean in enumerate(model.view().score(offer)[1]):
        (predicted,) = model_from_state(model.state()).learn([Observation.of(offer, arm, 0, 1.0)])
        assert predicted == pytest.approx(mean, abs=1e-5)


def test_explaining_many_arms_scores_the_offer_once(monkeypatch):
    model, offer = new_model("linucb", {}), Offer(list(range(500)), {"device": "phone"})
    model.learn([Observation.of(offer, arm, 0, arm % 2) for arm in range(20)])
    singly = [model.explain(offer, [arm])[0] for arm in range(100)]
    scorings = calls_to(monkeypatch, scorer, "score_arms")
    assert model.explain(offer, range(100)) == singly
    assert len(scorings) == 1


def test_the_slots_of_a_decision_parse_their_context_once(monkeypatch):
    offer = Offer(list(range(20)), {"taste": [0.5] * 1_536})
    parsed = calls_to(monkeypatch, item, "read_object")
    new_model(DEFAULT_POLICY, {}).learn([Observation.of(offer, slot, slot, 0.0) for slot in range(20)])
    assert len(parsed) == 1
