"""A group whose state cannot be read stops recording, so that nothing piles up behind it, and says why."""

import logging
from contextlib import suppress

from msgspec import structs

from denband.errors import UnreadableStateError
from denband.serving.state import summaries
from denband.serving.state.groups import HEADER
from denband.serving.state.keys import GroupKeys
from denband.store.interface import Store

log = logging.getLogger("denband")


async def mark(store: Store, keys: GroupKeys, damage: str | None) -> bool:
    """Stop a group, or with None let it go on. True if that changed anything. Damaged records are left as they are."""
    conditions, writes, name = [], [], f"The group with id {keys.id.hex()}"
    with suppress(UnreadableStateError):
        (stored,) = await store.read(HEADER.get(keys))
        header = HEADER.decode(stored)
        if (header.damage is None) == (damage is None):
            return False
        conditions.append(HEADER.require(keys, stored))
        writes.append(HEADER.put(keys, structs.replace(header, damage=damage)))
    with suppress(UnreadableStateError):
        (listed,) = await store.read(summaries.get(keys))
        for member in listed:
            summary = summaries.decode(member)
            name = f"Group {summary.group!r} of placement {summary.placement!r}"
            if summary.damage != damage:
                conditions.append(summaries.require(keys, member))
                writes += summaries.replace(keys, structs.replace(summary, damage=damage))
    if not writes or await store.run(conditions + writes) is None:
        return False
    if damage:
        log.error("%s has stopped recording and learning: %s", name, damage)
    else:
        log.info("%s is learning again", name)
    return True
