"""One worker's use cases, wired to a store, and the background work that keeps them current."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from random import Random

from denband.errors import DenbandError, UnavailableError
from denband.serving import warming
from denband.serving.admin.inspecting import Inspector
from denband.serving.admin.managing import Manager
from denband.serving.admin.standings import StandingsReader
from denband.serving.catalogue import Catalogue
from denband.serving.decide.blending import Blender
from denband.serving.decide.deciding import Decider
from denband.serving.decision_ids import KeyClock
from denband.serving.groups import FRESH_SECONDS, Groups
from denband.serving.heartbeat import Heartbeat
from denband.serving.migration import migrate
from denband.serving.pacing import cancel_all
from denband.serving.rewards.confirming import Confirmer
from denband.serving.rewards.expiring import OwnIdExpirer
from denband.serving.rewards.history import Importer
from denband.serving.rewards.rewarding import Rewarder
from denband.serving.served import Served
from denband.serving.sharing.following import Pools
from denband.serving.sharing.forwarding import Forwarder
from denband.serving.sharing.replacing import Replacer
from denband.serving.sharing.seeding import Seeder
from denband.serving.state.placements import MigrationPendingError, Placements
from denband.serving.train.cadence import ROUND_SECONDS, Cadence
from denband.serving.train.ensembles import Ensembles
from denband.serving.train.learner import Learner
from denband.serving.train.membership import Membership
from denband.serving.train.publishing import Publisher
from denband.serving.train.scheduler import Scheduler
from denband.serving.train.switching import Switcher
from denband.serving.undo.ageing import Ager
from denband.serving.undo.jobs import Retractor
from denband.store.interface import Store
from denband.store.risks import RISKS

SYNC_SECONDS = 0.2
PROPAGATION_SECONDS = SYNC_SECONDS + FRESH_SECONDS
LEASE_RENEWAL_SECONDS = 0.5
EXPIRY_SECONDS = 1.0
RISK_SECONDS = 5.0
SEEDING_SECONDS = 0.05
AGEING_SECONDS = 0.5
# How often a worker looks for work that one that died has left.
TAKEOVER_SECONDS = 1.0

# Background work. It answers True if it has more to do at once.
Job = Callable[[], Awaitable[bool | None]]

log = logging.getLogger("denband")


class Service:
    def __init__(self, store: Store) -> None:
        clock = KeyClock(Random())
        self.store = store
        self.served = Served()
        self.placements = placements = Placements(store)
        self.heartbeat = Heartbeat(store)
        self.membership = Membership(store)
        self.catalogue = Catalogue(store, placements)
        self.groups = Groups(store, placements, clock)
        self.pools = Pools(placements, self.groups)
        self.forwarder = Forwarder(store, placements, self.pools, self.membership)
        self.seeder = Seeder(store, placements, self.groups, self.pools, clock)
        self.replacer = Replacer(store, placements, self.groups, self.seeder, clock)
        self.ensembles = Ensembles(store)
        self._publisher = Publisher(store, self.groups, self.pools)
        self.learner = Learner(store, placements, self.heartbeat, self.ensembles, self._publisher, self.forwarder)
        self.switcher = Switcher(store, placements, self.ensembles, self.learner)
        self.decider = Decider(store, placements, self.groups, self.pools, self.catalogue, self.ensembles, self.served)
        self.rewarder = Rewarder(store, placements, self.heartbeat, self.served)
        self.confirmer = Confirmer(store, placements, self.learner, self.pools, self.forwarder)
        self.importer = Importer(store, placements, self.groups, self.catalogue, self.forwarder, clock)
        self.expirer = OwnIdExpirer(store, placements, self.heartbeat)
        self.inspector = Inspector(store, self.ensembles)
        blender = Blender(store, self.groups, self.pools, self.ensembles)
        self.standings = StandingsReader(store, placements, self.inspector, self.groups, self.catalogue, blender.blend)
        self.manager = Manager(
            store, placements, self.groups, self.learner, self.seeder, self.replacer, clock, self.propagated
        )
        self.retractor = Retractor(
            store, placements, self.groups, self.ensembles, self.learner, self.replacer, clock, self.propagated
        )
        self.ager = Ager(store, placements, self.ensembles, self.learner)
        self._scheduler = Scheduler(store, self.learner)
        self._cadence = Cadence()
        self._behind = False
        # Ways in which the store could lose state, as keys of `RISKS`.
        self.store_risks: set[str] = set()
        # When the last complete round of learning began: all that had settled by then is learned.
        self.learned_through = time.time()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Follow the store and learn in the background. A store that is down does not prevent the start."""
        with suppress(UnavailableError):
            await self.sync()
        # No window may end before this worker knows of the outage that its own start may be ending.
        with suppress(UnavailableError):
            await self.heartbeat.beat()
        with suppress(UnavailableError):
            await self.membership.renew()
            await self._check_risks()
        jobs: list[tuple[Job, float]] = [
            (self.sync, SYNC_SECONDS),
            (self.heartbeat.beat, SYNC_SECONDS),
            (self._renew_lease, LEASE_RENEWAL_SECONDS),
            (self._learn, ROUND_SECONDS),
            (self.forwarder.round, ROUND_SECONDS),
            (self.seeder.round, SEEDING_SECONDS),
            (self.switcher.round, SYNC_SECONDS),
            (self._expire_own_ids, EXPIRY_SECONDS),
            (self.ager.round, AGEING_SECONDS),
            (self.retractor.round, TAKEOVER_SECONDS),
            (lambda: self.replacer.round(self.membership.partitions), TAKEOVER_SECONDS),
            (self._check_risks, RISK_SECONDS),
        ]
        tasks = [asyncio.create_task(_repeat(job, seconds)) for job, seconds in jobs]
        try:
            yield
        finally:
            await cancel_all(tasks)
            for part in (
                self._scheduler,
                self.confirmer,
                self.retractor,
                self.inspector.reports,
                self.standings.totals,
                self.pools,
            ):
                await part.aclose()
            with suppress(UnavailableError):
                await self.membership.leave()

    async def sync(self) -> None:
        """Catch up with the settings and the registered items. A store in an older format is migrated first."""
        try:
            await self.placements.sync()
        except MigrationPendingError:
            await migrate(self.store)
            await self.heartbeat.beat()
            await self.placements.sync()
        await self.catalogue.sync()

    async def propagated(self) -> None:
        """Wait until every healthy worker has seen a change, so that the caller's next request meets it anywhere."""
        await self.membership.renew()
        if len(self.membership.workers) > 1:
            await asyncio.sleep(PROPAGATION_SECONDS)

    async def _check_risks(self) -> None:
        risks = await self.store.risks()
        for risk in sorted(risks - self.store_risks):
            log.warning("%s", RISKS[risk])
        self.store_risks = risks

    async def _renew_lease(self) -> None:
        """A worker that cannot learn lets its lease run out, so that its groups go to the others."""
        warming.raise_if_failed()
        await self.membership.renew()

    async def _learn(self) -> bool:
        warming.raise_if_failed()
        if not (self._cadence.begins(self._publisher.published_bytes) or self._behind):
            return False
        began = time.time()
        self._behind = await self._scheduler.round(self.membership.partitions, self._cadence.rate(self.decider.pages))
        if not self._behind:
            self.learned_through = min([began, *self._scheduler.long_visits.values()])
        return self._behind

    async def _expire_own_ids(self) -> bool:
        return await self.expirer.round(self.membership.partitions)


async def _repeat(job: Job, seconds: float) -> None:
    """Start a job at this interval, or again at once if it says that it has more to do."""
    last_logged = None
    while True:
        began, more = time.monotonic(), None
        try:
            more = await job()
        except UnavailableError:
            # The heartbeat reports an outage, once.
            pass
        except DenbandError as error:
            if str(error) != last_logged:
                last_logged = str(error)
                log.error("%s", error)
        except Exception:
            log.exception("Background work failed, and will be tried again")
        await asyncio.sleep(0 if more else max(seconds - (time.monotonic() - began), 0))
