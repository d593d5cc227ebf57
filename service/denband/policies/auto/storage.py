"""An ensemble as plain, versioned values."""

import numpy as np

from denband.errors import UnreadableStateError
from denband.policies.auto.layout import HYPOTHESIS, REVERSAL, SLOTS, WARM_UP, Ensemble, allocate
from denband.policies.policy import ChangePoint, State

VERSION = 2
# The stored names of the fields of `Ensemble`, in its order.
ARRAY_NAMES = ("totals", "columns", "accounts", "means", "velocities", "covariances", "early")


def dump(ensemble: Ensemble, change_points: list[ChangePoint]) -> State:
    return {
        "version": VERSION,
        "shape": [*ensemble.means.shape, len(ensemble.warm_up)],
        "arrays": {name: array.tobytes() for name, array in zip(ARRAY_NAMES, ensemble, strict=True)},
        "change_points": [
            [point.detected_at, point.began_at, point.expert, int(point.reused), [list(move) for move in point.moved]]
            for point in change_points
        ],
    }


def load(state: State) -> tuple[Ensemble, list[ChangePoint]]:
    version = state.get("version")
    if version not in (1, VERSION):
        raise UnreadableStateError(f"denband-auto state has version {version!r}, not 1 or {VERSION}")
    try:
        columns, slots, warm_up_rows = state["shape"]
        if slots not in (1, SLOTS) or warm_up_rows > WARM_UP or 8 * columns * slots != len(state["arrays"]["means"]):
            raise ValueError("impossible shape")
        arrays = _upgraded(state["arrays"], slots) if version == 1 else state["arrays"]
        ensemble = allocate(columns, slots, warm_up_rows)
        for name, array in zip(ARRAY_NAMES, ensemble, strict=True):
            array[...] = np.frombuffer(arrays[name], array.dtype).reshape(array.shape)
        change_points = [
            ChangePoint(detected_at, began_at, expert, bool(reused), [(column, shift) for column, shift in moved])
            for detected_at, began_at, expert, reused, moved in state["change_points"]
        ]
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise UnreadableStateError(f"denband-auto state is damaged: {error}") from error
    return ensemble, change_points


def _upgraded(arrays: dict[str, bytes], slots: int) -> dict[str, bytes]:
    """Version 1 counts no reversals, and its totals end before the three figures on the noise's tails."""
    words = np.frombuffer(arrays["accounts"], np.uint64).reshape(slots, -1)
    first_count = HYPOTHESIS.names.index("change_counts")  # type: ignore[union-attr]
    hypotheses = np.insert(words, first_count + REVERSAL, 0, axis=1)
    return arrays | {"totals": arrays["totals"] + bytes(3 * 8), "accounts": hypotheses.tobytes()}
