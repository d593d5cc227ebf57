"""An ensemble as plain, versioned values."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from denband.errors import UnreadableStateError
from denband.policies.auto.layout import (
    CHECKPOINT,
    DRIFT_MODELS,
    FIRST_CHANGE,
    FIRST_SWING,
    HYPOTHESIS,
    REVERSAL,
    SLOTS,
    STEADY,
    WARM_UP,
    Ensemble,
    allocate,
)
from denband.policies.levels import LevelShift
from denband.policies.policy import ChangePoint, State

VERSION = 2
# The stored names of the fields of `Ensemble`, in its order.
ARRAY_NAMES = ("totals", "columns", "accounts", "means", "velocities", "covariances", "early", "level_terms", "recent")
_LEVEL_SLOTS = FIRST_CHANGE - FIRST_SWING


def dump(ensemble: Ensemble, change_points: list[ChangePoint], level_shifts: Sequence[LevelShift]) -> State:
    return {
        "version": VERSION,
        "shape": [*ensemble.means.shape, len(ensemble.warm_up)],
        "arrays": {name: array.tobytes() for name, array in zip(ARRAY_NAMES, ensemble, strict=True)},
        "change_points": [
            [point.detected_at, point.began_at, point.expert, int(point.reused)]
            + [list(map(list, moves)) for moves in (point.moved, point.moved_rows)]
            for point in change_points
        ],
        "level_shifts": [list(structs.astuple(shift)) for shift in level_shifts],
    }


def load(state: State) -> tuple[Ensemble, list[ChangePoint], tuple[LevelShift, ...]]:
    version = state.get("version")
    if version not in (1, VERSION):
        raise UnreadableStateError(f"denband-auto state has version {version!r}, not 1 or {VERSION}")
    try:
        columns, slots, warm_up_rows = state["shape"]
        arrays, most_slots = state["arrays"], SLOTS - _LEVEL_SLOTS if version == 1 else SLOTS
        if slots not in (1, most_slots) or warm_up_rows > WARM_UP or 8 * columns * slots != len(arrays["means"]):
            raise ValueError("impossible shape")
        ensemble = (_upgraded if version == 1 else _filled)(arrays, columns, slots, warm_up_rows)
        level_shifts = () if version == 1 else tuple(LevelShift(*fields) for fields in state["level_shifts"])
        change_points = [
            ChangePoint(detected_at, began_at, expert, bool(reused), *(list(map(tuple, each)) for each in moves))
            for detected_at, began_at, expert, reused, *moves in state["change_points"]
        ]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UnreadableStateError(f"denband-auto state is damaged: {error}") from error
    return ensemble, change_points, level_shifts


def _filled(arrays: dict[str, bytes], columns: int, slots: int, warm_up_rows: int) -> Ensemble:
    ensemble = allocate(columns, slots, warm_up_rows)
    for name, array in zip(ARRAY_NAMES, ensemble, strict=True):
        array[...] = np.frombuffer(arrays[name], array.dtype).reshape(array.shape)
    return ensemble


def _upgraded(arrays: dict[str, bytes], columns: int, slots: int, warm_up_rows: int) -> Ensemble:
    """Version 1 counts no reversals, has no slots for the level's moves, and its records end sooner."""
    is_audited = slots == SLOTS - _LEVEL_SLOTS
    ensemble = allocate(columns, SLOTS if is_audited else 1, warm_up_rows)
    kept = np.r_[:FIRST_SWING, FIRST_CHANGE:SLOTS] if is_audited else [STEADY]
    ensemble.totals.view(np.uint8)[: len(arrays["totals"])] = np.frombuffer(arrays["totals"], np.uint8)
    ensemble.columns[...] = np.frombuffer(arrays["columns"], ensemble.columns.dtype)
    ensemble.warm_up[...] = np.frombuffer(arrays["early"]).reshape(ensemble.warm_up.shape)
    for name in ("means", "velocities", "covariances"):
        getattr(ensemble, name)[:, kept] = np.frombuffer(arrays[name]).reshape(-1, slots)

    words = np.frombuffer(arrays["accounts"], np.uint64).reshape(slots, -1)
    first_count = HYPOTHESIS.names.index("change_counts")  # type: ignore[union-attr]
    words = np.insert(words, first_count + REVERSAL, 0, axis=1)
    ensemble.hypotheses.view(np.uint64).reshape(len(ensemble.hypotheses), -1)[kept, : words.shape[1]] = words
    if is_audited:
        ensemble.hypotheses["drift_model"][:DRIFT_MODELS] = range(DRIFT_MODELS)
        ensemble.totals["predecessor"] += _LEVEL_SLOTS * (ensemble.totals["predecessor"] > 0)
        ensemble.hypotheses["born_at"][CHECKPOINT] = ensemble.totals["favoured_at"][0]
        ensemble.totals["recent_prediction"] = ensemble.totals["rewards"]["mean"]
    return ensemble
