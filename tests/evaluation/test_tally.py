from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.environments.shadow import NOW, decide
from denband.errors import UnreadableStateError
from denband.evaluation.report import placement_report, report
from denband.evaluation.tally import DAY, Tally, recent_start
from denband.selection.logged import Logged
from denband.store import codec


def decisions(count, days):
    rng = Random(0)
    for _ in range(count):
        routed = decide(Logged(rng.randrange(4), 0.25), 4, rollout=0.3, exploration=0.2, rng=rng)
        yield NOW - rng.random() * days * DAY, routed.evidence, [rng.choice([0.0, 1.0, 2.5, None])]


def tally_of(entries):
    tally = Tally()
    for entry in entries:
        tally.add(*entry)
    return tally


def assert_same(first, second):
    for since in (None, recent_start(NOW)):
        assert first.sums(since).keys() == second.sums(since).keys()
        for name, values in first.sums(since).items():
            np.testing.assert_allclose(values, second.sums(since)[name], atol=1e-9)


@settings(max_examples=15, deadline=None)
@given(cut=st.integers(0, 60))
def test_saving_or_splitting_changes_nothing(cut):
    entries = list(decisions(60, days=5))
    resumed = Tally.from_state(codec.decode(codec.encode(tally_of(entries[:cut]).state()), dict))
    for entry in entries[cut:]:
        resumed.add(*entry)
    assert_same(resumed, tally_of(entries))
    assert_same(Tally.merged([tally_of(entries[:cut]), tally_of(entries[cut:])]), tally_of(entries))


def test_a_state_is_not_changed_by_later_decisions():
    tally = tally_of(decisions(50, days=0))
    state = tally.state()
    stored = codec.encode(state)
    for entry in decisions(50, days=0):
        tally.add(*entry)
    tally.state()
    assert codec.encode(state) == stored


def test_the_state_stays_small_over_a_year():
    entries = sorted([*decisions(500, days=365), *decisions(200, days=2)], key=lambda entry: entry[0])
    assert len(codec.encode(tally_of(entries).state())) < 16_000


def test_a_newer_state_is_refused():
    with pytest.raises(UnreadableStateError):
        Tally.from_state(Tally().state() | {"version": 2})


def test_recent_is_today_and_yesterday():
    evidence, midnight = decide(Logged(1, 0.1)).evidence, NOW // DAY * DAY
    times = [midnight - 9 * DAY, midnight - DAY - 1, midnight - DAY, midnight, midnight - 5 * DAY]
    tally = tally_of((time, evidence, [1.0]) for time in times)
    found = report(tally, NOW)
    assert (found.decisions, found.recent.decisions, found.recent.since.timestamp()) == (5, 2, midnight - DAY)
    assert [report(tally, NOW + days * DAY).recent.decisions for days in (1, 2)] == [1, 0]


def test_a_placement_adds_up_its_groups():
    evidence = decide(Logged(1, 0.1)).evidence
    tallies = {"a": tally_of([(NOW, evidence, [1.0])]), "b": tally_of([(NOW, evidence, [0.0])] * 3), "idle": Tally()}
    found = placement_report(tallies, NOW)
    assert (found.decisions, found.logged.value) == (4, 0.25)
    assert {name: group.logged.value for name, group in found.groups.items()} == {"a": 1, "b": 0}
