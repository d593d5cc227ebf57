"""Removes the pieces of large decisions that have left the log, or whose write was cut short."""

import time

from denband.serving.state import log, pieces
from denband.serving.state.keys import GroupKeys
from denband.serving.state.own_ids import AFTERLIFE_SECONDS
from denband.serving.state.waiting import first_key_at
from denband.serving.train.ensembles import Cached
from denband.serving.train.joining import Position
from denband.serving.windows import Window
from denband.store.interface import Store

SWEEP_SECONDS = 60.0


async def sweep(store: Store, keys: GroupKeys, cached: Cached, position: Position, window: Window) -> None:
    """Part of a visit to a group that has pieces. It books another visit if some may yet be left behind."""
    now = time.time()
    if now - cached.swept_at >= SWEEP_SECONDS:
        (oldest,) = await store.read(log.get_oldest(keys))
        kept_from = log.offset_bytes(log.offset_of(oldest[0]) if oldest else 0)
        # A decision with a caller's own id may be delivered until a while after its window.
        abandoned = first_key_at(window.oldest_open(now) - AFTERLIFE_SECONDS)
        await pieces.sweep(store, keys, *await store.read(*pieces.get_unneeded(keys, kept_from, abandoned)))
        cached.swept_at = now
    if position.due is None and await store.read(pieces.has_unlogged(keys)) != [0]:
        position.due = now + window.seconds + AFTERLIFE_SECONDS
