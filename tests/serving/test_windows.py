"""When a window ends, and which silences are learned as zeros."""

import math
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from denband.serving.state.groups import Progress
from denband.serving.state.outages import MOST_OUTAGES, Outage, ending_with
from denband.serving.train.silences import fill_silences
from denband.serving.windows import Window


def test_only_a_window_that_met_an_outage_stays_open_after_it():
    window = Window(3, [Outage(100, 104)])
    assert [window.deadline(made) for made in (96, 98, 102, 104.5)] == [99, 109, 109, 107.5]
    assert [window.interrupted(made) for made in (96, 98, 102, 104.5)] == [False, True, True, False]


def test_no_window_ends_during_an_outage():
    window = Window(3, [Outage(100, math.inf)])
    assert [window.deadline(made) for made in (96, 98, 500)] == [99, math.inf, math.inf]


def test_a_restart_casts_no_doubt_on_most_of_a_long_window():
    day, restart = 86_400, Outage(50_000, 50_003)
    window = Window(day, [restart])
    assert window.deadline(40_000) == 40_000 + day
    assert [window.interrupted(restart.start - age) for age in (1, 50, 70, 10_000)] == [True, True, False, False]


def test_outages_that_leave_no_time_to_retry_are_one_and_their_number_is_bounded():
    assert ending_with([Outage(1, 2), Outage(20, 22)], Outage(24, 30)) == [Outage(1, 2), Outage(20, 30)]
    assert ending_with([Outage(1, 2), Outage(20, 22)], Outage(0, 30)) == [Outage(0, 30)]
    many = [Outage(10 * number, 10 * number + 1) for number in range(MOST_OUTAGES)]
    assert ending_with(many, Outage(9_000, 9_001)) == [*many[1:], Outage(9_000, 9_001)]


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.floats(0, 1_000), max_size=8), st.floats(0.1, 200), st.floats(0, 1_000), st.floats(0, 1_200))
def test_no_decision_before_the_oldest_open_one_is_still_open(moments, seconds, made, now):
    outages, moments = [], sorted(moments)
    for start, end in zip(moments[::2], moments[1::2], strict=False):
        outages = ending_with(outages, Outage(start, end))
    window = Window(seconds, outages)
    assert window.deadline(made) >= made + seconds
    if made < window.oldest_open(now):
        assert window.deadline(made) <= now


@pytest.mark.parametrize("rate", [0.03, 0.3])
@pytest.mark.parametrize("arriving", [1, 0.5, 0.1])
def test_the_click_rate_that_is_learned_does_not_depend_on_how_many_clicks_an_outage_lost(rate, arriving):
    rng, progress = Random(0), Progress(b"")

    def learned(chance, interrupted):
        clicks = [1.0 if rng.random() < chance else None for _ in range(int(3_000 / rate))]
        rewards = [fill_silences(progress, [click], 0.0, interrupted=interrupted)[0] for click in clicks]
        assert rewards.count(1) == clicks.count(1)
        return [reward for reward in rewards if reward is not None]

    assert len(learned(rate, interrupted=False)) == int(3_000 / rate)
    during = learned(rate * arriving, interrupted=True)
    assert sum(during) / len(during) == pytest.approx(rate, rel=0.12)


def test_an_outage_through_which_no_click_came_teaches_nothing():
    progress = Progress(b"", rewarded_slots=10, silent_slots=90)
    assert [fill_silences(progress, [None], 0.0, interrupted=True) for _ in range(3)] == [[None]] * 3
