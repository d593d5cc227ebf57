"""An own id's pointer is listed nowhere, so it is found through its decision in the log."""

from collections.abc import Callable

from denband.serving.pacing import Turn
from denband.serving.state import log, own_ids
from denband.serving.state.groups import PROGRESS
from denband.serving.state.keys import GroupKeys
from denband.serving.state.log import Settled
from denband.store.interface import Store


async def retract_pointers(
    store: Store, keys: GroupKeys, is_unwanted: Callable[[Settled], bool], window: float, turn: Turn
) -> None:
    """Those to some of a group's decisions, which must still be in its log."""
    progress = await PROGRESS.read(store, keys)
    if keys.is_pool or progress is None or not progress.has_events:
        return
    async for record in log.stored_records(store, keys, 0, progress.log_end):
        await _retract(store, list(filter(is_unwanted, record.settled)), window)
        await turn.give_way()


async def _retract(store: Store, decisions: list[Settled], window: float) -> None:
    """An id may have gone to a later decision since."""
    ids, keys = {each.decision.own_id for each in decisions if each.decision.own_id}, {each.key for each in decisions}
    await own_ids.retract_where(store, ids, lambda found: bool(found.pointer and found.pointer.key in keys), window)
