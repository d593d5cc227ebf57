"""Frees callers' own ids once their decisions' windows have ended. Late events keep only a pointer."""

import asyncio
import time

from denband.serving.heartbeat import Heartbeat
from denband.serving.state import own_ids
from denband.serving.state.own_ids import AFTERLIFE_SECONDS, Expiry
from denband.serving.state.placements import Placements
from denband.serving.state.waiting import key_time
from denband.store.interface import Store

MOST_DUE = 256
# An id whose window is still open is looked at again after no longer than this, since the window may be shortened.
LONGEST_POSTPONEMENT_SECONDS = 3_600


class OwnIdExpirer:
    def __init__(self, store: Store, placements: Placements, heartbeat: Heartbeat) -> None:
        self._store, self._placements, self._heartbeat = store, placements, heartbeat

    async def round(self, partitions: list[int]) -> bool:
        """True if more is due at once."""
        now = time.time()
        reads = (self._store.read(own_ids.get_due(partition, now, MOST_DUE)) for partition in partitions)
        due = {partition: found for partition, (found,) in zip(partitions, await asyncio.gather(*reads), strict=True)}
        if any(due.values()):
            await self._placements.sync()
        for partition, members in due.items():
            if members:
                await self._expire(partition, members, now)
        return any(len(members) == MOST_DUE for members in due.values())

    async def _expire(self, partition: int, members: list[bytes], now: float) -> None:
        expiries = {member: own_ids.decode_expiry(member) for member in members}
        windows = {
            placement: self._heartbeat.window(self._placements.settings(placement).waiting_seconds)
            for placement in {expiry.placement for expiry in expiries.values()}
        }
        ended, postponed = [], {}
        for member, expiry in expiries.items():
            end = windows[expiry.placement].deadline(key_time(expiry.decision)) + AFTERLIFE_SECONDS
            if end <= now:
                ended.append(member)
            else:
                postponed[member] = min(end, now + LONGEST_POSTPONEMENT_SECONDS)
        lifetimes = {
            expiries[member]: left for member in ended if (left := self._time_for_events(expiries[member], now))
        }
        pointers = await own_ids.leave_pointers(self._store, lifetimes)
        removals = own_ids.expire(partition, ended, postponed)
        await self._store.run([own_ids.require_due(partition, members), *removals, *pointers])

    def _time_for_events(self, expiry: Expiry, now: float) -> float:
        """For how much longer late events need the id."""
        settings = self._placements.settings(expiry.placement)
        if not settings.has_late_events:
            return 0.0
        deadline = self._heartbeat.window(settings.longest_window).deadline(key_time(expiry.decision))
        return max(min(deadline - now, settings.longest_window) + AFTERLIFE_SECONDS, 0.0)
