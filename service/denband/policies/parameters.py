"""Checks on a policy's parameters."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from denband.errors import InvalidInputError
from denband.policies.policy import Parameters


class Range(NamedTuple):
    """The values that a parameter may take. With no default, the policy works one out."""

    low: float
    high: float
    default: float | None = None
    whole: bool = False


def checked(policy: str, ranges: Mapping[str, Range], given: Mapping[str, object]) -> Parameters:
    """The given parameters, with defaults filled in."""
    parameters = {name: float(allowed.default) for name, allowed in ranges.items() if allowed.default is not None}
    for name, value in given.items():
        if name not in ranges:
            raise InvalidInputError(
                f"parameters.{name}", f"{policy} has no such parameter; it takes {', '.join(ranges)}"
            )
        low, high, _, whole = ranges[name]
        if not isinstance(value, int | float | np.integer | np.floating) or not (
            low <= value <= high and not (whole and value % 1)
        ):
            kind = "a whole number" if whole else "a number"
            raise InvalidInputError(f"parameters.{name}", f"must be {kind} from {low:g} to {high:g}, not {value!r}")
        parameters[name] = float(value)
    return parameters
