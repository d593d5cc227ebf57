"""One worker's use cases, wired to a store, and the background work that keeps them current."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from random import Random
from typing import Any

from denband.errors import DenbandError, NotFoundError, UnavailableError
from denband.serving.admin.inspecting import Inspector
from denband.serving.admin.repairing import Repair, Repaired
from denband.serving.decide.deciding import Decider
from denband.serving.events import Events
from denband.serving.pacing import chunks
from denband.serving.rewards.history import Historian
from denband.serving.rewards.rewarding import Rewarder
from denband.serving.state import keys as layout
from denband.serving.state.catalogue import Catalogue
from denband.serving.state.decision_ids import KeyClock
from denband.serving.state.groups import FRESH_SECONDS, Groups
from denband.serving.state.placements import Placement, Placements, Settings
from denband.serving.state.tickets import Tickets
from denband.serving.train.cadence import ROUND_SECONDS, Cadence
from denband.serving.train.learner import Learner
from denband.serving.train.membership import Membership
from denband.serving.train.scheduler import Scheduler
from denband.store.interface import Store
from denband.store.operations import add

SYNC_SECONDS = 0.2
PROPAGATION_SECONDS = SYNC_SECONDS + FRESH_SECONDS
LEASE_RENEWAL_SECONDS = 0.5
RISK_SECONDS = 5.0
RISKS = {
    "eviction": "Redis may evict denband's keys when it is full: set maxmemory-policy to noeviction",
    "no_persistence": "Redis will lose recent rewards, or all state, when it restarts: set appendonly to yes",
}

log = logging.getLogger("denband")


class Service:
    def __init__(self, store: Store) -> None:
        self._clock = clock = KeyClock(Random())
        tickets = Tickets(store)
        self.store = store
        self.events = Events()
        self.placements = Placements(store)
        self.catalogue = Catalogue(store, self.placements)
        self.groups = Groups(store, self.placements, clock)
        self.learner = Learner(store, self.placements, self.groups)
        self.decider = Decider(store, self.placements, self.groups, self.catalogue, tickets, self.learner, self.events)
        self.rewarder = Rewarder(store, self.placements, tickets, self.learner, self.events)
        self.historian = Historian(store, self.placements, self.groups, self.catalogue, clock)
        self.inspector = Inspector(store, self.learner)
        self.membership = Membership(store)
        self._scheduler = Scheduler(store, self.learner)
        self.store_reachable = False
        self._outage_logged = False
        # Ways in which the store could lose state: "eviction", "no_persistence".
        self.store_risks: set[str] = set()
        # When the last complete round of learning began: all that had settled by then is learned.
        self.learned_through = time.time()
        self._cadence, self._behind = Cadence(), False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Follow the store and learn in the background. A store that is down does not prevent the start."""
        with suppress(UnavailableError):
            await self._sync()
            await self.membership.renew()
            await self._check_risks()
        jobs = [
            (self._sync, SYNC_SECONDS),
            (self.membership.renew, LEASE_RENEWAL_SECONDS),
            (self._learn, ROUND_SECONDS),
            (self._switch_policies, SYNC_SECONDS),
            (self._check_risks, RISK_SECONDS),
        ]
        tasks = [asyncio.create_task(_repeat(job, seconds)) for job, seconds in jobs]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            with suppress(UnavailableError):
                await self.membership.leave()

    async def settings(self, placement: str) -> Settings:
        await self.placements.sync()
        return self.placements.settings(layout.placement_id(placement))

    async def configure(self, placement: str, changes: dict[str, Any]) -> Settings:
        old = await self.settings(placement)
        new = (await self.placements.configure(placement, changes)).settings
        await self.propagated()
        if (new.policy, new.parameters, new.reward_window_seconds) != (
            old.policy,
            old.parameters,
            old.reward_window_seconds,
        ):
            groups = [layout.keys_named(placement, each.group) for each in await self.inspector.summaries(placement)]
            for chunk in chunks(groups):
                await asyncio.gather(*(self.store.run([add(keys.agenda, keys.wake)]) for keys in chunk))
        return new

    async def forget(self, placement: str, group: str) -> None:
        if not await self.groups.forget(layout.keys_named(placement, group)):
            raise NotFoundError(f"placement {placement!r} has no group {group!r}")

    async def repair(self, placement: str, group: str) -> Repaired:
        await self.placements.sync()
        keys = layout.keys_named(placement, group)
        known = self.placements.by_id.get(keys.placement) or Placement(placement)
        repaired = await Repair(self.store, known, group, self._clock).run()
        if repaired.discarded:
            log.warning("Repaired group %r of placement %r, discarding %s", group, placement, repaired.discarded)
        await self.learner.visit(keys)
        return repaired

    async def propagated(self) -> None:
        """Wait until every healthy worker has seen a change, so that the caller's next request meets it anywhere."""
        await self.membership.renew()
        if len(self.membership.workers) > 1:
            await asyncio.sleep(PROPAGATION_SECONDS)

    async def _sync(self) -> None:
        try:
            await self.placements.sync()
            await self.catalogue.sync()
        except UnavailableError as error:
            if not self._outage_logged:
                log.warning("Serving from memory, and recording nothing: %s", error)
            self.store_reachable, self._outage_logged = False, True
            raise
        if self._outage_logged:
            log.info("The store answers again")
        self.store_reachable, self._outage_logged = True, False

    async def _check_risks(self) -> None:
        risks = await self.store.risks()
        for risk in sorted(risks - self.store_risks):
            log.warning("%s", RISKS[risk])
        self.store_risks = risks

    async def _learn(self) -> bool:
        if not (self._cadence.begins(self.learner.published_bytes) or self._behind):
            return False
        began = time.time()
        self._behind = await self._scheduler.round(self.membership.partitions)
        if not self._behind:
            self.learned_through = began
        return self._behind

    async def _switch_policies(self) -> None:
        outdated = self.learner.outdated
        for group in list(outdated):
            keys = outdated.pop(group)
            try:
                with suppress(NotFoundError):
                    await self.learner.switch(keys)
            except UnavailableError:
                outdated[group] = keys


async def _repeat(job: Callable[[], Awaitable[bool | None]], seconds: float) -> None:
    """Start a job at this interval, or again at once if it says that it has more to do."""
    logged = None
    while True:
        began, more = time.monotonic(), None
        try:
            more = await job()
        except UnavailableError:
            pass
        except DenbandError as error:
            if logged != str(error):
                log.error("%s", logged := str(error))
        except Exception:
            log.exception("Background work failed, and will be tried again")
        await asyncio.sleep(0 if more else max(seconds - (time.monotonic() - began), 0))
