"""`Recommender` is held to what a `Client` of the real service gets."""

import inspect
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from msgspec import to_builtins

from denband import Client, Recommender
from denband.errors import ConflictError, DenbandError, InvalidInputError, NotFoundError
from denband.library import decisions

LISTS = [{"id": "a", "features": [1, 0]}, {"id": "b", "features": np.array([0.0, 1.0])}]


@pytest.fixture
def client(replica):
    with Client(replica.url, timeout=30) as connected:
        yield connected


@pytest.fixture(params=["recommender", "client"])
def product(request):
    return Recommender(seed=0) if request.param == "recommender" else request.getfixturevalue("client")


def visit(kind, rng):
    """A request's candidates and context."""
    if kind == "lists":
        return [{"id": arm, "features": rng.normal(size=4)} for arm in range(5)], None
    context = {"device": rng.choice(["phone", "desk"]).item(), "hour": rng.integers(24)}
    if kind == "registered":
        return np.arange(5), context
    return [{"id": arm, "features": {"price": rng.uniform(5, 50), "sale": arm > 2}} for arm in range(5)], context


def teach(product, placement, kind, count=1, rounds=60):
    """Logged slates, so that every product is taught the very same rewards."""
    rng = np.random.default_rng(0)
    product.register_items(placement, {arm: {"brand": f"b{arm % 2}", "text": rng.normal(size=80)} for arm in range(4)})
    for _ in range(rounds):
        candidates, context = visit(kind, rng)
        arms = rng.permutation(5)[:count]
        answer = product.recommend(list(candidates), placement=placement, context=context, logged={"arms": list(arms)})
        for arm in arms:
            product.feedback(answer.decision_id, rng.random() < 0.1 + arm / 6, arm=arm, wait=True)


def ranking(product, placement, kind):
    candidates, context = visit(kind, np.random.default_rng(1))
    answer = product.recommend(list(candidates), placement=placement, context=context, explain=True)
    return sorted(answer.ranking, key=lambda ranked: ranked.id)


def assert_alike(recommender, client, placement, kind):
    for ours, theirs in zip(ranking(recommender, placement, kind), ranking(client, placement, kind), strict=True):
        # The service scores with a copy that is rounded to float32.
        assert (ours.score, ours.mean) == pytest.approx((theirs.score, theirs.mean), rel=1e-4, abs=1e-5)
        assert ours.explanation == theirs.explanation
    assert recommender.group(placement=placement) == client.group(placement=placement)


def refusal(call):
    with pytest.raises(DenbandError) as raised:
        call()
    return type(raised.value), str(raised.value)


@pytest.mark.parametrize("name", ["recommend", "feedback", "group", "configure", "register_items"])
def test_it_takes_the_clients_arguments(name):
    ours = inspect.signature(getattr(Recommender, name)).parameters
    theirs = inspect.signature(getattr(Client, name)).parameters
    assert [each for each in ours.values() if each.name != "self"] == list(theirs.values())


@pytest.mark.parametrize(("kind", "count"), [("lists", 1), ("objects", 1), ("registered", 1), ("objects", 3)])
def test_the_same_rewards_give_the_scores_of_the_service(client, placement, kind, count):
    recommender = Recommender(seed=0)
    for product in (recommender, client):
        teach(product, placement, kind, count)
    assert_alike(recommender, client, placement, kind)


def test_a_new_policy_learns_the_log_and_an_old_one_resumes():
    switched, steady, linucb = Recommender(seed=0), Recommender(seed=0), Recommender(seed=0)
    linucb.configure("home", policy="linucb")
    for policy, twin in [("linucb", linucb), ("denband-auto", steady)]:
        for product in (switched, steady, linucb):
            teach(product, "home", "objects")
        switched.configure("home", policy=policy)
        assert switched.group(placement="home")["policy"] == policy
        assert ranking(switched, "home", "objects") == ranking(twin, "home", "objects")
        # From here on the log is too short to teach a new model all that the shelved one knows.
        switched.configure("home", retention_megabytes=0.06)


def test_settings_and_items_are_answered_as_by_the_service(client, placement):
    changes = {"policy": "linucb", "epsilon": np.float32(0.5), "missing_reward": None}
    assert Recommender().configure(placement, **changes) == client.configure(placement, **changes)
    assert Recommender().register_items(placement, {1: [2]}) == client.register_items(placement, {1: [2]})


@pytest.mark.parametrize(
    "call",
    [
        lambda product, at: product.recommend([], placement=at),
        lambda product, at: product.recommend(["a", "a"], placement=at),
        lambda product, at: product.recommend([{"id": "a", "features": [np.nan, 1]}], placement=at),
        lambda product, at: product.recommend([{"id": "a", "feature": [1, 1]}], placement=at),
        lambda product, at: product.recommend([{"id": "a", "features": [1, 2, 3]}], placement=at),
        lambda product, at: product.recommend(["a"], placement=at, context={"price": 1e300}),
        lambda product, at: product.recommend(["a"], placement=at, count=0),
        lambda product, at: product.recommend(["a"], placement=at, group=""),
        lambda product, at: product.recommend(["a"], placement=at, logged={"arm": "b"}),
        lambda product, at: product.recommend(["a"], placement=at, decision_id="dnb_mine"),
        lambda product, at: product.recommend(["a"], placement=at, decision_id=at),
        lambda product, at: product.recommend(LISTS, placement=at, group="other", decision_id=at),
        lambda product, at: product.feedback(at, 1),
        lambda product, at: product.feedback(at, 1, arm="zebra"),
        lambda product, at: product.feedback(at, float("inf"), arm="a"),
        lambda product, at: product.feedback(at, "1", arm="a"),
        lambda product, at: product.group("nobody", at),
        lambda product, at: product.configure(at, epsilon=2),
        lambda product, at: product.configure(at, epsilom=0.1),
        lambda product, at: product.configure(at, policy="magic"),
        lambda product, at: product.configure(at, parameters={"magic": 1}),
        lambda product, at: product.register_items(at, {"a": None}),
        lambda product, at: product.register_items(at, {"a": [1], "b": [1, 2]}),
    ],
)
def test_bad_input_is_refused_as_by_the_service(client, placement, call):
    recommender = Recommender()
    for product in (recommender, client):
        product.recommend(LISTS, placement=placement, count=2, decision_id=placement)
    assert refusal(lambda: call(recommender, placement)) == refusal(lambda: call(client, placement))


def test_a_refused_request_makes_no_group():
    recommender = Recommender()
    with pytest.raises(InvalidInputError):
        recommender.recommend(LISTS, logged={"arm": "zebra"})
    with pytest.raises(NotFoundError):
        recommender.group()


def test_the_first_reward_stands(product, placement):
    first, second = (product.recommend(LISTS, placement=placement, deferred=True).decision_id for _ in range(2))
    receipts = [product.feedback(first, 1), product.feedback(first, 0), product.feedback(second, 1, wait=True)]
    assert [receipt.status for receipt in receipts] == ["accepted", "duplicate", "learned"]
    group = product.group(placement=placement)
    assert (group["decisions"], group["learned"], group["waiting"], group["mean_reward"]) == (2, 2, 0, 1)


def test_an_own_id_gets_its_first_answer_and_the_reward_that_came_early(product, placement):
    assert [product.feedback(placement, reward).status for reward in (3, 4)] == ["held", "duplicate"]
    first = product.recommend(list("abcdef"), placement=placement, decision_id=placement)
    assert product.recommend(list("fedcba"), placement=placement, decision_id=placement) == first
    with pytest.raises(ConflictError):
        product.recommend(list("abcdef"), placement=placement + "2", decision_id=placement)
    assert product.feedback(placement, 5, wait=True).status == "duplicate"
    group = product.group(placement=placement)
    assert (group["decisions"], group["mean_reward"]) == (1, 3)


def test_a_rollout_keeps_each_user_on_one_side():
    recommender = Recommender(seed=0)
    recommender.configure(rollout=0.5)
    first, second = (
        [recommender.recommend(LISTS, logged={"arm": "a"}, user=user).mode for user in range(100)] for _ in range(2)
    )
    assert first == second
    assert 30 < first.count("live") < 70


def test_a_seed_fixes_every_choice():
    def choices(seed):
        recommender = Recommender(seed=seed)
        recommender.configure(epsilon=0.5)
        return [to_builtins(recommender.recommend(list("abcdef"), decision_id=str(turn))) for turn in range(20)]

    assert choices(1) == choices(np.int64(1)) != choices(2)


def test_a_change_of_taste_is_announced():
    recommender, rng = Recommender(seed=0), np.random.default_rng(0)
    for turn in range(1_000):
        answer = recommender.recommend(LISTS)
        recommender.feedback(answer.decision_id, rng.normal(answer.arm == "ab"[turn >= 500], 0.1))
    (change,) = recommender.group()["change_points"]
    assert 500 < change["detected_at"] < 550
    assert answer.arm == "b"


def test_changing_an_answer_changes_nothing_else():
    recommender = Recommender()
    answer = recommender.recommend(LISTS, count=2, decision_id="page")
    answer.arms.clear()
    assert recommender.feedback("page", 1, arm="a").status == "accepted"
    assert len(recommender.recommend(LISTS, count=2, decision_id="page").arms) == 2


def test_memory_is_bounded_when_decisions_are_never_answered(monkeypatch):
    monkeypatch.setattr(decisions, "MOST_DECISION_BYTES", 2**18)
    recommender = Recommender()
    oldest = recommender.recommend(LISTS)
    tracemalloc.start()
    try:
        for _ in range(2_000):
            newest = recommender.recommend(LISTS)
        in_use, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert in_use < 1.5 * 2**18
    group = recommender.group()
    assert group["dropped"] + group["waiting"] == group["decisions"] == 2_001
    assert group["dropped"] > 1_500
    assert "too old" in recommender.feedback(oldest.decision_id, 1).reason
    assert recommender.feedback(newest.decision_id, 1).status == "accepted"


def test_threads_may_share_one():
    recommender = Recommender()

    def round_trip(turn):
        answer = recommender.recommend(list("abc"), context={"visit": f"v{turn % 50}"})
        recommender.feedback(answer.decision_id, turn % 2)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(round_trip, range(1_000)))
    assert recommender.group()["learned"] == 1_000
