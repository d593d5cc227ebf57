"""When a window ends, and which silences are learned as zeros."""

import math
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from denband.serving.state.groups import Progress
from denband.serving.state.outages import MOST_OUTAGES, Outage, ending_with
from denband.serving.state.waiting import first_key_at
from denband.serving.train.silences import REMEMBERED_ARMS, believed
from denband.serving.windows import Window


def gap(start, end):
    """An outage in which no feedback at all was taken."""
    return Outage(start, end, end - start)


def test_only_a_window_that_met_an_outage_stays_open_after_it():
    window = Window(3, [gap(100, 104)])
    assert [window.deadline(made) for made in (96, 98, 102, 104.5)] == [99, 109, 109, 107.5]
    assert [window.interrupted(made) for made in (96, 98, 102, 104.5)] == [False, True, True, False]


def test_no_window_ends_during_an_outage():
    window = Window(3, [gap(100, math.inf)])
    assert [window.deadline(made) for made in (96, 98, 500)] == [99, math.inf, math.inf]


def test_a_restart_casts_no_doubt_on_most_of_a_long_window():
    day, restart = 86_400, gap(50_000, 50_003)
    window = Window(day, [restart])
    assert window.deadline(40_000) == 40_000 + day
    assert [window.interrupted(restart.start - age) for age in (1, 50, 70, 10_000)] == [True, True, False, False]


def test_outages_that_leave_no_time_to_retry_are_one_and_their_number_is_bounded():
    assert ending_with([gap(1, 2), gap(20, 22)], gap(24, 30)) == [gap(1, 2), Outage(20, 30, 6)]
    assert ending_with([gap(1, 2), gap(20, 22)], gap(0, 30)) == [gap(0, 30)]
    many = [gap(10 * number, 10 * number + 1) for number in range(MOST_OUTAGES)]
    assert ending_with(many, gap(9_000, 9_001)) == [*many[1:], gap(9_000, 9_001)]


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.floats(0, 1_000), max_size=8), st.floats(0.1, 200), st.floats(0, 1_000), st.floats(0, 1_200))
def test_no_decision_before_the_oldest_open_one_is_still_open(moments, seconds, made, now):
    outages, moments = [], sorted(moments)
    for start, end in zip(moments[::2], moments[1::2], strict=False):
        outages = ending_with(outages, gap(start, end))
    window = Window(seconds, outages)
    assert window.deadline(made) >= made + seconds
    if made < window.oldest_open(now):
        assert window.deadline(made) <= now


def test_an_outage_in_the_time_for_retries_holds_the_window_too():
    assert Window(60, [gap(50, 70), gap(80, math.inf)]).deadline(0) == math.inf
    assert Window(60, [gap(50, 70), gap(80, 200)]).deadline(0) == 260


def test_failures_that_keep_coming_hold_a_window_only_for_a_while():
    outages = []
    for second in range(100, 1_000, 4):
        outages = ending_with(outages, gap(second, second + 0.5))
    window = Window(1, outages)
    assert 210 < window.deadline(200) < 240
    assert window.oldest_open(900) > 860


def page(made, arm, clicked):
    return SimpleNamespace(key=first_key_at(made), decision=SimpleNamespace(arms=[arm]), rewards=[clicked or None])


def learned(progress, window, times, chance, rng, arm="a"):
    """The rewards that pages at these times teach. They are settled a few at a time."""
    pages, rewards = [page(made, arm, rng.random() < chance) for made in times], []
    for start in range(0, len(pages), 7):
        done, later = pages[start : start + 7], pages[start + 7 : start + 71]
        for each, counts in zip(done, believed(progress, window, done, later), strict=True):
            if each.rewards[0] or counts:
                rewards.append(each.rewards[0] or 0)
    return rewards


@pytest.mark.parametrize("rate", [0.03, 0.3])
@pytest.mark.parametrize("arriving", [1, 0.5, 0.1])
def test_the_click_rate_that_is_learned_does_not_depend_on_how_many_clicks_an_outage_lost(rate, arriving):
    rng, progress, count = Random(0), Progress(b""), int(3_000 / rate)
    window = Window(0.5, [gap(count, 2 * count)])
    assert len(learned(progress, window, range(count), rate, rng)) == count
    during = learned(progress, window, range(count, 2 * count), rate * arriving, rng)
    assert sum(during) / len(during) == pytest.approx(rate, rel=0.12)


def test_an_outage_in_a_groups_first_window_does_not_teach_that_everything_is_clicked():
    window = Window(600, [gap(600, 900)])
    rewards = learned(Progress(b""), window, [step / 5 for step in range(1, 3_000)], 0.1, Random(0))
    assert sum(rewards) / len(rewards) == pytest.approx(0.1, rel=0.2)


def test_many_short_outages_do_not_raise_a_thin_groups_rate():
    window = Window(600, [gap(120 * number, 120 * number + 3) for number in range(1, 5_000)])
    rewards = learned(Progress(b""), window, range(7, 600_000, 20), 0.05, Random(0))
    assert sum(rewards) / len(rewards) == pytest.approx(0.05, rel=0.2)


def test_an_outage_through_which_no_click_came_teaches_nothing():
    progress = Progress(b"", rewarded_slots=100, silent_slots=900)
    assert learned(progress, Window(3, [gap(10, 20)]), range(8, 20), 0, Random(0)) == []


def test_clicks_that_were_more_than_usual_do_not_vouch_for_a_run_of_lost_ones():
    progress, rng = Progress(b"", rewarded_slots=100, silent_slots=150), Random(0)
    window = Window(3, [gap(0, 1_000)])
    learned(progress, window, range(1, 300), 0.6, rng)
    assert learned(progress, window, range(300, 400), 0, rng) == []


def test_a_poor_arm_that_is_explored_during_an_outage_keeps_its_silences_if_clicks_are_retried():
    progress, window, rng = Progress(b""), Window(3, [gap(3_000, 4_000)]), Random(0)
    learned(progress, window, range(100), 0.1, rng, arm="poor")
    learned(progress, window, range(100, 2_900), 0.6, rng, arm="best")
    during = learned(progress, window, range(3_000, 4_000), 0.1, rng, arm="poor")
    assert sum(during) / len(during) < 0.15


def test_only_the_arms_shown_last_have_chances_of_their_own():
    progress = Progress(b"")
    believed(progress, Window(3), [page(number, f"arm-{number}", clicked=False) for number in range(100)], [])
    assert len(progress.arm_slots) == REMEMBERED_ARMS
