"""Brings a whole store from an older format version to the present one.

A single record is upgraded whenever it is read, by `store/upgrades.py`. This module makes the changes that span
records. The registry says how far the store has been migrated, and nothing is learned until that is the present
version. Every step is one conditional transaction that can be repeated, so several workers may migrate at once, and
one that is killed half way leaves the rest to the next. A restore gives each group in a backup the same steps.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import compress

from msgspec import structs

from denband.errors import UnreadableStateError
from denband.serving.state import groups, outages, own_ids, summaries, waiting
from denband.serving.state.groups import PROGRESS
from denband.serving.state.keys import GroupKeys
from denband.serving.state.placements import Placement, Registry, put_registry, read_registry, require_stamp
from denband.serving.state.summaries import Summary
from denband.serving.train.ensemble import Ensemble
from denband.store import codec
from denband.store.interface import Store

# A group's values by key, as they are stored.
Values = dict[bytes, bytes]

PUBLISHING_LAG_SECONDS = 2.0

log = logging.getLogger("denband")


def _group_from_1(keys: GroupKeys, values: Values, placement: Placement, summary: Summary) -> Values:
    progress = PROGRESS.decode(values[keys.progress])
    # Version 1 did not keep the keys of answered decisions. The last of them settled about when it last published.
    progress.answered_from = waiting.first_key_at(min(summary.updated + PUBLISHING_LAG_SECONDS, time.time()))
    changed = {keys.progress: codec.encode(progress)}
    if keys.checkpoint not in values and placement.policy_revision:
        # Its log did not say which policy the group began with.
        blank = Ensemble.under(placement, summary.group)
        changed[keys.checkpoint] = codec.encode(blank.checkpoint())
    return changed


# By the version that they start from. Each gives the values to replace, and the group's progress is always one of them.
_GROUP_STEPS: dict[int, Callable[[GroupKeys, Values, Placement, Summary], Values]] = {1: _group_from_1}


def migrated_values(keys: GroupKeys, values: Values, registry: Registry, listed: list[bytes]) -> Values:
    """The values that must be replaced. `listed` holds the group's summary. A damaged group is left to a repair."""
    changed: Values = {}
    with suppress(UnreadableStateError):
        version = codec.check(values.get(keys.progress, b""))
        placement = registry.placements.get(keys.placement, Placement(""))
        for start, step in _GROUP_STEPS.items():
            if start >= version and listed:
                changed |= step(keys, values | changed, placement, summaries.decode(listed[0]))
    return changed


async def migrate(store: Store) -> None:
    """Does nothing to a store that is empty or up to date."""
    while True:
        stamp, registry = await read_registry(store)
        if registry is None or registry.migrated_to >= codec.FORMAT_VERSION:
            return
        log.info("Migrating the store from format version %d to %d", registry.migrated_to, codec.FORMAT_VERSION)
        # Once the registry is written in the present format, an older denband refuses to start.
        if await store.run([require_stamp(stamp), *put_registry(registry, stamp)], durable=True) is None:
            continue
        last_decision = 0.0
        async for chunk in summaries.groups(store):
            await asyncio.gather(*(_migrate_group(store, keys, registry) for keys in chunk))
            last_decision = await _last_decision_time(store, chunk, last_decision)
        async for keys in own_ids.all_keys(store):
            await asyncio.gather(*(_migrate_own_id(store, key) for key in keys))
        if last_decision:
            # The older version was stopped for the upgrade, and was last known to run then.
            await outages.declare(store, since=last_decision)
        await outages.probe(store)
        migrated = structs.replace(registry, migrated_to=codec.FORMAT_VERSION)
        await store.run([require_stamp(stamp), *put_registry(migrated)], durable=True)


async def _migrate_group(store: Store, keys: GroupKeys, registry: Registry) -> None:
    with suppress(UnreadableStateError):
        while True:
            listed, *stored = await store.read(summaries.get(keys), *groups.get_values(keys))
            values = groups.values_by_key(keys, stored)
            changed = migrated_values(keys, values, registry, listed)
            if not changed:
                return
            unchanged = PROGRESS.require(keys, values[keys.progress])
            if await store.run([unchanged, *groups.put_values(changed)]) is not None:
                return


async def _last_decision_time(store: Store, of_groups: list[GroupKeys], at_least: float) -> float:
    """When the newest of these groups' waiting decisions was made, within a tenth of a second and never later."""

    async def has_any_since(keys: GroupKeys, moment: float) -> bool:
        with suppress(UnreadableStateError):
            return await store.read(waiting.count_decisions(keys, waiting.first_key_at(moment), limit=1)) != [0]
        return False

    # A set cannot be read from its end, so the time is found by bisection.
    low, high = at_least, time.time()
    middle = low
    while high - low > 0.1:
        found = await asyncio.gather(*(has_any_since(keys, middle) for keys in of_groups))
        if any(found):
            low, of_groups = middle, list(compress(of_groups, found))
        else:
            high = middle
        middle = (low + high) / 2
    return low


async def _migrate_own_id(store: Store, key: bytes) -> None:
    """Version 1 let a claim expire by itself, whatever became of its decision's window."""
    with suppress(UnreadableStateError):
        stored, seconds_left = await own_ids.read_with_lifetime(store, key)
        claim = own_ids.decode(stored).claim
        if claim and seconds_left >= 0:
            await store.run([own_ids.require(key, stored), *own_ids.put_claim(key, claim)])
