"""A group whose state cannot be read stops recording, so that nothing piles up behind it, and says why."""

import logging
from contextlib import suppress

from msgspec import structs

from denband.errors import UnreadableStateError
from denband.serving.state.keys import GROUP_ID_BYTES, GroupKeys
from denband.serving.state.records import Birth, Summary
from denband.store import codec
from denband.store import operations as op
from denband.store.interface import Store

log = logging.getLogger("denband")


async def mark(store: Store, keys: GroupKeys, damage: str | None) -> bool:
    """Stop a group, or with None let it go on. True if that changed anything. Damaged records are left as they are."""
    conditions, writes, name = [], [], f"The group with id {keys.id.hex()}"
    with suppress(UnreadableStateError):
        (stored,) = await store.read(op.get(keys.birth))
        birth = codec.decode(stored or b"", Birth)
        if (birth.damage is None) == (damage is None):
            return False
        conditions.append(op.require_value(keys.birth, stored))
        writes.append(op.put(keys.birth, codec.encode(structs.replace(birth, damage=damage))))
    with suppress(UnreadableStateError):
        for member in (await store.read(op.members(keys.summaries, keys.id, op.after(keys.id))))[0]:
            summary = codec.decode(member[GROUP_ID_BYTES:], Summary)
            name = f"Group {summary.group!r} of placement {summary.placement!r}"
            if summary.damage != damage:
                conditions.append(op.require_count(keys.summaries, member, member + b"\0", 1))
                writes += replacing_summary(keys, structs.replace(summary, damage=damage))
    if not writes or await store.run(conditions + writes) is None:
        return False
    if damage:
        log.error("%s has stopped recording and learning: %s", name, damage)
    else:
        log.info("%s is learning again", name)
    return True


def replacing_summary(keys: GroupKeys, summary: Summary) -> list[op.Operation]:
    return [
        op.remove_range(keys.summaries, keys.id, op.after(keys.id)),
        op.add(keys.summaries, [keys.id + codec.encode(summary)]),
    ]
