"""Smooth one-armed instances: the changing arm's mean over [0, 1], beside a static arm whose mean is 0."""

from collections.abc import Callable
from math import factorial

import numpy as np
from numpy.random import Generator
from scipy.special import betainc

from denband.policies.policy import Floats

Curve = Callable[[Floats], Floats]


def sinusoid(rng: Generator, horizon: int) -> Curve:
    """−A·sin(2πνt + φ) with A = 0.25/ν², so that every instance has the same greatest curvature."""
    frequency, phase = rng.uniform(2.5, 5), rng.uniform(0, 2 * np.pi)
    return lambda time: -0.25 / frequency**2 * np.sin(2 * np.pi * frequency * time + phase)


def hard_instance(rng: Generator, horizon: int, smoothness: int) -> Curve:
    """A member of the family behind the lower bound T^((β+1)/(2β+1)), in the Hölder class Σ(β, 1).

    Time is cut into T^(1/(2β+1)) stretches. In each, by the toss of a coin, the mean either stays at +h
    or dips to −h and back. h is as large as smoothness allows, yet too small to tell which in time.
    """
    stretches = max(1, round(horizon ** (1 / (2 * smoothness + 1))))
    dips, ramp = rng.random(stretches) < 0.5, 1 / (3 * stretches)
    # A ramp is the regularised beta function I(β, β), whose first β − 1 derivatives vanish at both ends.
    top_derivative = factorial(2 * smoothness - 1) / factorial(smoothness - 1)
    top_slope = top_derivative / factorial(smoothness - 1) / 4 ** (smoothness - 1)
    height = min(ramp**smoothness / top_derivative, ramp / top_slope) / 2

    def curve(time: Floats) -> Floats:
        stretch = np.minimum(time * stretches, stretches - 1).astype(int)
        along = 3 * (time * stretches - stretch)
        depth = betainc(smoothness, smoothness, np.minimum(along, 3 - along).clip(0, 1))
        means: Floats = height * (1 - 2 * dips[stretch] * depth)
        return means

    return curve
