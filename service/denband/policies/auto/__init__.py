"""`denband-auto`: DenBand with evidence in place of thresholds. docs/algorithm.md has the equations."""

from denband.policies.auto.policy import DenBandAuto

__all__ = ["DenBandAuto"]
