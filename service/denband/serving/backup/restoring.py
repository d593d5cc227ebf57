"""Makes a store hold what a backup holds, while workers may be serving from it."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO, cast

from msgspec import structs

from denband.errors import InvalidInputError, UnreadableStateError
from denband.serving.backup import archive
from denband.serving.backup.archive import Contents
from denband.serving.service import PROPAGATION_SECONDS
from denband.serving.state import keys as layout
from denband.serving.state.groups import erasing, group_ids
from denband.serving.state.keys import GroupKeys
from denband.serving.state.placements import Placements, Registry
from denband.serving.state.records import KEY_BYTES, Birth
from denband.serving.state.tickets import FILED, Ticket
from denband.store import codec
from denband.store import operations as op
from denband.store.interface import Store
from denband.store.paging import pages

TICKETS_AT_ONCE = 500
# While a group has this, workers neither record for it nor create it.
_ARRIVING = codec.encode(Birth(b"", None, damage="it is being restored"))


async def restore(store: Store, file: BinaryIO, *, replace: bool) -> Contents:
    end = cast("archive.End", deque(archive.read(file), maxlen=1)[0])
    present = await _placements_present(store, replace)
    if present and not replace:
        cause = f"is needed, because the store already has {len(present):,} placement(s). It deletes all that they hold"
        raise InvalidInputError("--replace", cause)

    for placement in {*present, *end.registry.placements}:
        await store.run([op.delete(layout.items(placement))])
    for record in archive.read(file):
        if isinstance(record, archive.ItemsRecord):
            await store.run([op.add(layout.items(record.placement), record.members)])
    await store.run([op.delete(layout.ITEM_CHANGES)])
    await Placements(store).replace(end.registry)
    # From here on every worker signs with the restored salt, and creates groups under the restored settings.
    await asyncio.sleep(PROPAGATION_SECONDS)

    async for page in store.scan(layout.TICKETS):
        await asyncio.gather(*(store.run([op.delete(key)]) for key in page))
    async for group in group_ids(store):
        await store.run(erasing(layout.group_keys(group)))
    records = archive.read(file)
    for record in records:
        if isinstance(record, archive.GroupStart):
            await _group(store, layout.group_keys(record.group), records)
    await _tickets(store, archive.read(file))
    # One durable write in each partition makes all before it durable, at a fraction of the cost of one for each group.
    await asyncio.gather(
        *(store.run([op.put(prefix + b"restored", b"1", 60)], durable=True) for prefix in layout.PREFIXES)
    )
    return end.contents


async def _placements_present(store: Store, replace: bool) -> list[bytes]:
    try:
        (stored,) = await store.read(op.get(layout.REGISTRY))
        return list(codec.decode(stored, Registry).placements) if stored else []
    except UnreadableStateError:
        if not replace:
            raise
        return []


async def _group(store: Store, keys: GroupKeys, records: Iterator[archive.AnyRecord]) -> None:
    await store.run([*erasing(keys), op.put(keys.birth, _ARRIVING)])
    for record in records:
        match record:
            case archive.GroupMembers(key, members) if members:
                await store.run([op.add(key, members)])
            case archive.GroupSettled(settled):
                await store.run([op.remove_range(keys.decisions, key, op.after(key)) for key in settled])
            case archive.GroupEnd(values, scorer, summary):
                await _clear_strays(store, keys)
                # A new epoch makes workers drop what they remember of the group.
                birth = structs.replace(codec.decode(values[keys.birth], Birth), epoch=os.urandom(4))
                writes = [op.put(key, value) for key, value in (values | {keys.birth: codec.encode(birth)}).items()]
                sets = {keys.scorer: scorer, keys.summaries: summary, keys.agenda: keys.wake}
                await store.run(writes + [op.add(key, each) for key, each in sets.items() if each])
                return


async def _clear_strays(store: Store, keys: GroupKeys) -> None:
    """Remove the answers whose decisions settled during the backup."""
    async for page in pages(store, keys.answers):
        decisions = [answer[:KEY_BYTES] for answer in page]
        waiting = await store.read(*(op.count(keys.decisions, key, op.after(key)) for key in decisions))
        if strays := [answer for answer, waits in zip(page, waiting, strict=True) if not waits]:
            await store.run([op.remove(keys.answers, strays)])


async def _tickets(store: Store, records: Iterator[archive.AnyRecord]) -> None:
    writes = []
    for record in records:
        if isinstance(record, archive.TicketRecord) and (seconds := record.expires - time.time()) > 0:
            if filing := codec.decode(record.value, Ticket).filing:
                writes.append(op.put(layout.group_keys(filing.group).filed(filing.key), FILED, seconds))
            writes.append(op.put(record.key, record.value, seconds))
        if len(writes) >= TICKETS_AT_ONCE or isinstance(record, archive.End):
            await asyncio.gather(*(store.run([write], durable=True) for write in writes))
            writes = []
