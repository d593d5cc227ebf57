from collections import Counter
from random import Random

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.environments.shadow import decide
from denband.errors import InvalidInputError
from denband.selection.evidence import BUCKETS, Evidence
from denband.selection.logged import Logged
from denband.selection.selecting import select
from denband.selection.shadow import Comparison

USERS = st.integers(0, 2**64 - 1)


@given(arms=st.permutations(range(6)), count=st.integers(1, 6), user=st.none() | USERS, epsilon=st.floats(0, 1))
def test_shadow_never_changes_what_is_shown(arms, count, user, epsilon):
    routed = decide(Logged(arms=arms[:count], probabilities=[0.2] * count), 6, user=user, epsilon=epsilon)
    assert (routed.mode, routed.shown, routed.probabilities) == ("shadow", arms[:count], [0.2] * count)


def test_an_unknown_probability_stays_unknown():
    assert decide(Logged("3")).probabilities == [None]


@given(user=USERS, shares=st.lists(st.floats(0, 1), min_size=2, max_size=2).map(sorted))
def test_raising_the_rollout_keeps_those_already_in(user, shares):
    before, after = (decide(Logged(1), rollout=share, user=user, rng=Random(share)) for share in shares)
    assert (before.mode, after.mode) != ("live", "shadow")
    assert before.evidence.bucket == after.evidence.bucket < BUCKETS


@given(user=st.none() | USERS)
def test_a_full_rollout_shows_everyone_the_bandits_slate(user):
    routed = decide(Logged(arms=[5, 6]), best=3, rollout=1, user=user)
    assert (routed.mode, routed.shown, routed.probabilities) == ("live", [3, 0], [1, 1])


@pytest.mark.parametrize("known_users", [True, False])
def test_the_rollout_takes_its_share(known_users):
    rng = Random(1)
    users = [rng.getrandbits(64) if known_users else None for _ in range(10_000)]
    live = sum(decide(Logged(1), rollout=0.2, user=user, rng=rng).mode == "live" for user in users)
    assert live == pytest.approx(2_000, abs=130)


@pytest.mark.parametrize("settings", [{"exploration": 0.3}, {"rollout": 1, "epsilon": 0.3}])
def test_reported_probabilities_match_frequencies(settings):
    rng, seen, draws = Random(2), Counter(), 10_000
    for _ in range(draws):
        routed = decide(Logged(arms=[2, 1], probabilities=[0.5, None]), 4, rng=rng, **settings)
        seen.update(zip(range(2), routed.shown, routed.probabilities, strict=True))
    assert len(seen) == 8
    for (_, _, probability), count in seen.items():
        assert count / draws == pytest.approx(probability, abs=0.014)


def test_evidence_is_small_and_holds_only_a_bucket_of_the_user():
    user = 0xFEDCBA9876543210
    evidence = decide(Logged(1, 0.1), user=user).evidence
    stored = msgspec.msgpack.encode(evidence)
    assert msgspec.msgpack.decode(stored, type=Evidence) == evidence
    assert len(stored) < 100
    assert decide(Logged(1, 0.1), user=user - 12_345 * BUCKETS).evidence == evidence


@pytest.mark.parametrize(
    ("logged", "field"),
    [
        (Logged(), "logged"),
        (Logged("zebra"), "logged.arm"),
        (Logged(arms=["a", "zebra"]), "logged.arms"),
        (Logged(arms=["a", "a"]), "logged.arms"),
        (Logged(arms=["a"], probabilities=[0.5, 0.5]), "logged.probabilities"),
        (Logged("a", probabilities=[0.5]), "logged.probabilities"),
        (Logged("a", arms=["a"]), "logged"),
        (Logged(arms=["a", "b"]), "count"),
    ],
)
def test_a_contradictory_request_is_refused(logged, field):
    with pytest.raises(InvalidInputError) as refusal:
        select(np.zeros(2), Random(0), comparison=Comparison(logged, ["a", "b"], np.zeros))
    assert refusal.value.field == field


@pytest.mark.parametrize("probability", [0, -0.1, 1.1])
def test_an_impossible_probability_is_refused(probability):
    with pytest.raises(msgspec.ValidationError, match="probability"):
        msgspec.convert({"arm": "a", "probability": probability}, Logged)
