"""Seeded logs, as `denband replay` reads them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

START = 1_800_000_000


def linear_rows(
    count: int, arms: int = 10, width: int = 10, seed: int = 0, change_at: int | None = None, noise: float = 0.1
) -> Iterator[dict[str, Any]]:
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


def write_lines(path: Path, rows: Iterable[object]) -> Path:
    with path.open("wb") as file:
        file.writelines(msgspec.json.encode(row) + b"\n" for row in rows)
    return path
