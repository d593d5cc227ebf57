"""An ensemble as plain, versioned values."""

import numpy as np

from denband.errors import UnreadableStateError
from denband.policies.auto.layout import SLOTS, WARM_UP, Ensemble, allocate
from denband.policies.policy import ChangePoint, State

VERSION = 1


def dump(ensemble: Ensemble, change_points: list[ChangePoint]) -> State:
    return {
        "version": VERSION,
        "shape": [*ensemble.means.shape, len(ensemble.early)],
        "arrays": {name: array.tobytes() for name, array in zip(Ensemble._fields, ensemble, strict=True)},
        "change_points": [
            [point.detected_at, point.began_at, point.expert, int(point.reused), [list(move) for move in point.moved]]
            for point in change_points
        ],
    }


def load(state: State) -> tuple[Ensemble, list[ChangePoint]]:
    if state.get("version") != VERSION:
        raise UnreadableStateError(f"denband-auto state has version {state.get('version')!r}, not {VERSION}")
    try:
        columns, slots, early = state["shape"]
        if slots not in (1, SLOTS) or early > WARM_UP or 8 * columns * slots != len(state["arrays"]["means"]):
            raise ValueError("impossible shape")
        ensemble = allocate(columns, slots, early)
        for name, array in zip(Ensemble._fields, ensemble, strict=True):
            array[...] = np.frombuffer(state["arrays"][name], array.dtype).reshape(array.shape)
        change_points = [
            ChangePoint(detected_at, began_at, expert, bool(reused), [(column, shift) for column, shift in moved])
            for detected_at, began_at, expert, reused, moved in state["change_points"]
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise UnreadableStateError(f"denband-auto state is damaged: {error}") from error
    return ensemble, change_points
