"""Seeded logs. `python -m benchmarks.environments.logs COUNT` prints the one that docs/replay.md measures with."""

import sys

import msgspec
import numpy as np

START = 1_800_000_000


def linear_rows(count, arms=10, width=10, seed=0, change_at=None, noise=0.1):
    """A uniform logger's rows, with rewards linear in the features. At `change_at`, tastes reverse."""
    rng = np.random.default_rng(seed)
    taste = rng.normal(size=width) / width**0.5
    for number in range(count):
        features, arm = rng.uniform(-1, 1, (arms, width)).round(4), int(rng.integers(arms))
        sign = -1 if change_at is not None and number >= change_at else 1
        yield {
            "time": f"{np.datetime64(START + 60 * number, 's')}Z",
            "candidates": [{"id": f"item-{place}", "features": row} for place, row in enumerate(features.tolist())],
            "logged": {"arm": f"item-{arm}", "probability": 1 / arms},
            "reward": round(float(sign * features[arm] @ taste + noise * rng.normal()), 4),
        }


def write_lines(path, rows):
    with path.open("wb") as file:
        file.writelines(msgspec.json.encode(row) + b"\n" for row in rows)
    return path


if __name__ == "__main__":
    sys.stdout.buffer.writelines(msgspec.json.encode(row) + b"\n" for row in linear_rows(int(sys.argv[1])))
