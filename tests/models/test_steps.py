"""Steps in the level, on periods of known shape."""

import numpy as np
import pytest

from denband.models.sparse.auditing.shifts import ENDED_PERIOD, ShiftDetector
from denband.models.sparse.auditing.steps import chance_of_swings, clear_step
from denband.models.sparse.layout import LINK, PERIOD_TIME

COUNT = 100
HAZARD = 3e-3


def clicks():
    link = np.zeros(1, LINK)[0]
    link["span"] = link["dispersion"] = link["signal"] = link["two_valued"] = 1
    return link


def periods_of(rates, seed, tastes=0.0):
    periods = np.zeros(len(rates), ENDED_PERIOD)
    periods["count"], periods["time"], periods["tastes"] = COUNT, PERIOD_TIME, COUNT * tastes
    periods["rewards"] = np.random.default_rng(seed).binomial(COUNT, rates)
    periods["ended_at"] = COUNT * np.arange(1, len(rates) + 1)
    return periods


@pytest.mark.parametrize("seed", range(5))
def test_a_step_is_found_with_its_place_and_size_unless_what_was_shown_explains_it(seed):
    rates = np.repeat([0.1, 0.45], [50, 10])
    periods = periods_of(rates, seed, tastes=np.log(rates / (1 - rates)))
    step = clear_step(periods, clicks(), HAZARD, net_of_tastes=False)
    assert step == pytest.approx((50, 2.0), abs=0.6)
    assert clear_step(periods, clicks(), HAZARD, net_of_tastes=True) is None


@pytest.mark.parametrize("seed", range(5))
def test_a_swing_is_told_from_a_flat_level_and_neither_has_a_step(seed):
    flat, swinging = (periods_of(0.2 + height * np.sin(np.arange(64) / 3), seed) for height in (0, 0.1))
    assert chance_of_swings(flat, clicks()) < 0.5 < chance_of_swings(swinging, clicks())
    assert not any(clear_step(each, clicks(), HAZARD, net_of_tastes=False) for each in (flat, swinging))


@pytest.mark.parametrize(("after", "is_fall"), [(0.1, True), (0.25, False), (0.4, False)])
def test_only_a_sudden_fall_is_evidence_of_one(after, is_fall):
    detector = ShiftDetector(periods_of(np.repeat([0.25, after], [40, 20]), seed=0).tobytes())
    assert (detector.evidence_of_fall(40 * COUNT, clicks()) > 1) == is_fall
    assert detector.evidence_of_fall(15 * COUNT, clicks()) < 1


def test_swings_are_mostly_ruled_out_before_they_began_and_never_after():
    rates = np.r_[np.full(48, 0.2), 0.2 + 0.12 * np.sin(np.arange(32) / 3)]
    detectors = [ShiftDetector(periods_of(rates, seed).tobytes()) for seed in range(40)]
    assert np.mean([each.swung_before(48 * COUNT, clicks()) for each in detectors]) < 0.35
    assert all(each.swung_before(80 * COUNT, clicks()) for each in detectors)
