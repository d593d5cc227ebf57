"""The one source of chance of a `Bandit` or a `Recommender`."""

from random import Random

import numpy as np

from denband.errors import InvalidInputError


def seeded(seed: int | None) -> Random:
    if not (seed is None or isinstance(seed, int | np.integer)):
        raise InvalidInputError("seed", f"must be a whole number or None, not {type(seed).__name__}")
    return Random(None if seed is None else int(seed))
