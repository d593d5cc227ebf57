"""Makes a store hold what a backup holds, while workers may be serving from it."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from itertools import chain
from typing import BinaryIO

from denband.errors import InvalidInputError, UnreadableStateError
from denband.serving.backup import archive
from denband.serving.backup.archive import Contents
from denband.serving.migration import migrated_values
from denband.serving.pacing import AT_ONCE, cancel_all, for_each
from denband.serving.service import PROPAGATION_SECONDS
from denband.serving.state import (
    Transaction,
    groups,
    items,
    outages,
    own_ids,
    pools,
    retractions,
    schedule,
    summaries,
    waiting,
)
from denband.serving.state.groups import HEADER, Header
from denband.serving.state.keys import GroupKeys, group_keys, placement_id, pool_keys
from denband.serving.state.placements import Registry, put_registry, read_registry
from denband.serving.state.retractions import Job
from denband.serving.state.waiting import KEY_BYTES
from denband.store import codec
from denband.store.chunks import read_in_chunks
from denband.store.interface import Store

OWN_IDS_AT_ONCE = 500
# Groups of up to this size are held in memory, and restored several at once so that they share their commits.
SMALL_GROUP_BYTES = 2**19
# While a group's header says this, workers neither record for it nor create it.
_ARRIVING = "it is being restored"


async def restore(store: Store, file: BinaryIO, *, replace: bool) -> Contents:
    end, last_decision, jobs = _survey(file)
    present = await _placements_present(store, replace)
    if present and not replace:
        cause = f"is needed, because the store already has {len(present):,} placement(s). It deletes all that they hold"
        raise InvalidInputError("--replace", cause)

    async with _holding_windows_open(store, last_decision or time.time()):
        await _restore_placements(store, present, end.registry, archive.read(file))
        # From here on every worker signs with the restored salt, and creates groups under the restored settings.
        await asyncio.sleep(PROPAGATION_SECONDS)
        await retractions.erase(store)
        await own_ids.erase_all(store)
        # Settings that are damaged name no placement, but the groups do.
        placements = {*present, *end.registry.placements}
        async for chunk in summaries.groups(store):
            placements.update(keys.placement for keys in chunk)
            await asyncio.gather(*(store.run(groups.erase(keys)) for keys in chunk))
        restored = await _restore_groups(store, end, archive.read(file))
        # Such a pool knows the groups that were replaced, or was seeded before all had arrived.
        for keys in map(pool_keys, placements):
            if keys.id not in restored:
                await store.run(pools.erase(keys))
        await _restore_own_ids(store, archive.read(file))
        for job in jobs:
            await store.run(retractions.add(placement_id(job.placement), job))
    # This makes all of it durable, at a fraction of the cost of a durable write for each group.
    await outages.probe(store)
    return end.contents


def _survey(file: BinaryIO) -> tuple[archive.End, float, list[Job]]:
    """Check the whole file. Returns its last record, when its newest waiting decision was made, and its retractions."""
    waiting_key, last_decision, jobs = b"", 0.0, []
    for record in archive.read(file):
        match record:
            case archive.GroupStart(group):
                waiting_key = group_keys(group).decisions
            case archive.GroupMembers(key, members) if key == waiting_key and members:
                last_decision = max(last_decision, waiting.key_time(members[-1]))
            case archive.RetractionRecord(job):
                jobs.append(job)
    assert isinstance(record, archive.End)
    return record, last_decision, jobs


async def _placements_present(store: Store, replace: bool) -> list[bytes]:
    try:
        _, registry = await read_registry(store)
    except UnreadableStateError:
        if not replace:
            raise
        return []
    return list(registry.placements) if registry else []


@asynccontextmanager
async def _holding_windows_open(store: Store, since: float) -> AsyncIterator[None]:
    """The decisions in a backup could take no feedback from when it was made until the restore has ended."""

    async def keep_holding() -> None:
        while True:
            await asyncio.sleep(outages.LEAST_SECONDS_APART / 5)
            await outages.declare(store, since)

    await outages.declare(store, since)
    holding = asyncio.create_task(keep_holding())
    try:
        yield
    finally:
        await cancel_all([holding])
    await outages.declare(store, since)


async def _restore_placements(
    store: Store, present: list[bytes], registry: Registry, records: Iterator[archive.AnyRecord]
) -> None:
    for placement in {*present, *registry.placements}:
        await store.run(items.erase(placement))
    for record in records:
        if isinstance(record, archive.ItemsRecord):
            await store.run([items.add(record.placement, record.members)])
    # Each group is migrated as it arrives.
    restored = Registry(registry.salt, registry.placements, migrated_to=codec.FORMAT_VERSION)
    await store.run(put_registry(restored), durable=True)


async def _restore_groups(store: Store, end: archive.End, records: Iterator[archive.AnyRecord]) -> set[bytes]:
    """Returns their ids. Pools are among them."""
    restored, void = set(), {pool_keys(placement).id for placement in end.void_pools}
    small: dict[bytes, list[archive.AnyRecord]] = {}
    for record in records:
        if isinstance(record, archive.GroupStart) and record.group not in void:
            restored.add(record.group)
            first, size = _first_records(records)
            if size <= SMALL_GROUP_BYTES:
                small[record.group] = first
            else:
                await _restore_group(store, group_keys(record.group), end.registry, chain(first, records))
        if len(small) == AT_ONCE or isinstance(record, archive.End):
            await for_each(small, lambda group: _restore_group(store, group_keys(group), end.registry, small[group]))
            small.clear()
    return restored


def _first_records(records: Iterator[archive.AnyRecord]) -> tuple[list[archive.AnyRecord], int]:
    """A group's records up to its end, or until it proves not to be small, and their size."""
    first, size = [], 0
    for record in records:
        first.append(record)
        if isinstance(record, archive.GroupMembers):
            size += sum(map(len, record.members))
        elif isinstance(record, archive.GroupEnd):
            size += sum(map(len, [*record.values.values(), *record.scorer]))
        if size > SMALL_GROUP_BYTES or isinstance(record, archive.GroupEnd):
            break
    return first, size


async def _restore_group(
    store: Store, keys: GroupKeys, registry: Registry, records: Iterable[archive.AnyRecord]
) -> None:
    # Workers seed a pool anew if it seems to have been closed for long.
    created = waiting.first_key_at(time.time()) if keys.is_pool else b""
    await store.run([*groups.erase(keys), HEADER.put(keys, Header(created, None, damage=_ARRIVING))])
    for record in records:
        match record:
            case archive.GroupMembers(key, members) if members:
                await store.run([groups.add_members(key, members)])
            case archive.GroupSettled(settled):
                removals = [waiting.remove_decision(keys, key) for key in settled]
                await store.run([*removals, waiting.add_answered(keys, settled)])
            case archive.GroupEnd():
                await _remove_orphaned_feedback(store, keys)
                await store.run(_opening(keys, registry, record))
                return


def _opening(keys: GroupKeys, registry: Registry, end: archive.GroupEnd) -> Transaction:
    """The writes with which a group whose sets are in place begins to serve and learn."""
    values = end.values | migrated_values(keys, end.values, registry, end.summary)
    # A new epoch makes workers drop what they remember of the group.
    header = HEADER.decode(values[keys.header]).renewed()
    sets = {keys.scorer: end.scorer, keys.summaries: end.summary}
    additions = [groups.add_members(key, members) for key, members in sets.items() if members]
    return [*groups.put_values(values), HEADER.put(keys, header), *additions, schedule.wake(keys)]


async def _remove_orphaned_feedback(store: Store, keys: GroupKeys) -> None:
    """Its decisions settled during the backup."""
    async for members in read_in_chunks(store, keys.feedback):
        found = await store.read(*(waiting.is_waiting(keys, member[:KEY_BYTES]) for member in members))
        if orphans := [member for member, is_waiting in zip(members, found, strict=True) if not is_waiting]:
            await store.run([waiting.remove_feedback(keys, orphans)])


async def _restore_own_ids(store: Store, records: Iterator[archive.AnyRecord]) -> None:
    transactions: list[Transaction] = []
    for record in records:
        if isinstance(record, archive.OwnIdRecord):
            transactions += _own_id_writes(record)
        if len(transactions) >= OWN_IDS_AT_ONCE or isinstance(record, archive.End):
            await asyncio.gather(*map(store.run, transactions))
            transactions = []


def _own_id_writes(record: archive.OwnIdRecord) -> list[Transaction]:
    """On a cluster a claim and its decision may be on different nodes, so each gets a transaction."""
    if claim := own_ids.decode(record.value).claim:
        return [[own_ids.mark_delivered(claim)], own_ids.put_claim(record.key, claim)]
    seconds_left = record.expires - time.time()
    return [[own_ids.put_expiring(record.key, record.value, seconds_left)]] if seconds_left > 0 else []
