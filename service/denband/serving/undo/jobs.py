"""Takes calls for retractions, and has each done by some worker. A placement's are done one after another."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from math import inf
from typing import Annotated

from msgspec import Meta, Struct

from denband import limits
from denband.errors import InvalidInputError, NotFoundError, UnavailableError, UnreadableStateError
from denband.serving.decision_ids import KeyClock
from denband.serving.groups import Groups
from denband.serving.pacing import Turn, cancel_all, for_each
from denband.serving.requests import Name, no_group
from denband.serving.sharing.replacing import Replacer
from denband.serving.state import retractions, summaries
from denband.serving.state.keys import keys_named, placement_id
from denband.serving.state.placements import Placements
from denband.serving.state.retractions import Criteria, Job, Retraction
from denband.serving.state.waiting import key_time
from denband.serving.train.ensembles import Ensembles
from denband.serving.train.learner import Learner
from denband.serving.undo.retracting import GroupRetraction
from denband.serving.undo.running import Run
from denband.store.interface import Store

RENEWAL_SECONDS = 0.25
POLL_SECONDS = 0.05
# In one placement.
MOST_OPEN = 100

_LIST = Meta(min_length=1, max_length=limits.BATCH)

log = logging.getLogger("denband")


class Retract(Struct, forbid_unknown_fields=True):
    """A decision is retracted if it meets every filter that is given. At least one must be."""

    since: Annotated[datetime, Meta(description="Decisions made from then on. It needs a zone.")] | None = None
    until: Annotated[datetime, Meta(description="Decisions made before then. It needs a zone.")] | None = None
    groups: Annotated[list[Name], _LIST] | None = None
    arms: Annotated[list[Name | int], _LIST, Meta(description="Decisions that showed one, in any slot.")] | None = None
    decision_ids: Annotated[list[Name], _LIST] | None = None
    dry_run: Annotated[bool, Meta(description="Only count.")] = False
    partial: Annotated[bool, Meta(description="Go on even if some of what matches is out of reach.")] = False


class Retractor:
    def __init__(
        self,
        store: Store,
        placements: Placements,
        groups: Groups,
        ensembles: Ensembles,
        learner: Learner,
        replacer: Replacer,
        clock: KeyClock,
        propagated: Callable[[], Awaitable[None]],
    ) -> None:
        """`propagated` waits until every healthy worker has seen a change."""
        self._store, self._placements, self._groups, self._ensembles = store, placements, groups, ensembles
        self._learner, self._replacer, self._clock, self._propagated = learner, replacer, clock, propagated
        self._id = os.urandom(8)
        self._working: dict[bytes, asyncio.Task[None]] = {}

    async def aclose(self) -> None:
        await cancel_all(self._working.values())

    async def retract(self, placement: str, request: Retract, wait_seconds: float) -> Retraction:
        """The job goes on after the wait, whatever becomes of the caller."""
        deadline, job_id = time.monotonic() + wait_seconds, self._clock.next()
        criteria = _criteria(request, key_time(job_id))
        await self._require_known(placement, request.groups or [])
        if len(await retractions.open_jobs(self._store, placement_id(placement))) >= MOST_OPEN:
            raise UnavailableError(f"{MOST_OPEN} retractions already wait their turn in this placement, the limit")
        result = Retraction(id=job_id.hex(), dry_run=request.dry_run)
        job = Job(placement, job_id, result, criteria, request.decision_ids, request.partial)
        await self._store.run(retractions.add(placement_id(placement), job), durable=True)
        while True:
            working, seconds_left = self._work_on(placement_id(placement)), deadline - time.monotonic()
            await asyncio.wait([working], timeout=max(min(seconds_left, RENEWAL_SECONDS), 0))
            result = await self.result(placement, job_id.hex())
            if result.is_over or time.monotonic() >= deadline:
                return result
            if working.done():
                await asyncio.sleep(POLL_SECONDS)

    async def result(self, placement: str, job_id: str) -> Retraction:
        with suppress(ValueError):
            if job := await retractions.read(self._store, placement_id(placement), bytes.fromhex(job_id)):
                return job.result
        raise NotFoundError(f"placement {placement!r} has no retraction {job_id!r}; a result is kept for a day")

    async def round(self) -> None:
        """Take over the jobs that no worker is doing, and finish marked groups that have no job, as after a restore."""
        marked, self._learner.marked = self._learner.marked, {}
        busy = {placement for placement, _ in await retractions.open_jobs(self._store)}
        for placement in busy:
            self._work_on(placement)
        for keys in marked.values():
            if keys.placement not in busy:
                with suppress(NotFoundError):
                    await GroupRetraction(self._store, self._placements, self._ensembles, keys, Turn()).finish()

    async def _require_known(self, placement: str, groups: list[str]) -> None:
        """A misspelt name must not pass for one that has nothing to retract."""

        async def require(group: str) -> None:
            if await self._store.read(summaries.exists(keys_named(placement, group))) == [0]:
                raise no_group(placement, group)

        await self._placements.sync()
        if placement_id(placement) not in self._placements.by_id:
            raise NotFoundError(f"there is no placement {placement!r}")
        await for_each(groups, require)

    def _work_on(self, placement: bytes) -> asyncio.Task[None]:
        if placement not in self._working:
            task = self._working[placement] = asyncio.create_task(self._work(placement))
            task.add_done_callback(lambda _: self._working.pop(placement))
        return self._working[placement]

    async def _work(self, placement: bytes) -> None:
        """Until no job is left, or the next is another worker's. After a failure of the store a round tries again."""
        with suppress(UnavailableError):
            while waiting := await retractions.open_jobs(self._store, placement):
                job_id = waiting[0][1]
                if not await retractions.hold_lease(self._store, placement, job_id, self._id, 0.0):
                    return
                try:
                    await self._carry_out(placement, job_id)
                except UnavailableError:
                    raise
                except Exception:
                    log.exception("A retraction failed")
                    detail = "It failed; the service's log says why"
                    result = Retraction(id=job_id.hex(), status="failed", detail=detail)
                    await self._save(placement, Job("", job_id, result))

    async def _carry_out(self, placement: bytes, job_id: bytes) -> None:
        job = await retractions.read(self._store, placement, job_id)
        if job is None:
            raise UnreadableStateError("stored state is damaged: a retraction is missing")
        run = Run(self._store, self._placements, self._groups, self._ensembles, self._replacer, job)
        steps = asyncio.create_task(self._take_steps(placement, job, run))
        try:
            while not (await asyncio.wait([steps], timeout=RENEWAL_SECONDS))[0]:
                if not await retractions.hold_lease(self._store, placement, job_id, self._id, run.meter.share):
                    return
            steps.result()
        finally:
            await cancel_all([steps])

    async def _take_steps(self, placement: bytes, job: Job, run: Run) -> None:
        await run.check()
        result = job.result
        if not result.is_over:
            await self._save(placement, job)
            await run.retract()
            await self._propagated()
            log.warning("Retracted %d decisions from placement %r: %s", result.decisions, job.placement, result.status)
        result.progress = 1.0
        await self._save(placement, job)

    async def _save(self, placement: bytes, job: Job) -> None:
        if not await retractions.hold_lease(self._store, placement, job.id, self._id, 0.0, saving=job):
            raise UnavailableError("the retraction has gone to another worker")


def _criteria(request: Retract, now: float) -> Criteria:
    """Decisions that are made after the call stay. Ids need no such bound."""
    if not (request.since or request.until or request.groups or request.arms or request.decision_ids):
        raise InvalidInputError("body", "needs at least one of since, until, groups, arms and decision_ids")
    since, until = _moment("since", request.since, -inf), _moment("until", request.until, inf)
    if until <= since:
        raise InvalidInputError("until", "must be later than since")
    return Criteria(
        since,
        until if request.decision_ids else min(until, now),
        frozenset(request.groups) if request.groups else None,
        frozenset(map(str, request.arms)) if request.arms else None,
    )


def _moment(field: str, given: datetime | None, default: float) -> float:
    if given is not None and given.tzinfo is None:
        raise InvalidInputError(field, f"needs a time zone, as in {given.isoformat()}Z or {given.isoformat()}+01:00")
    return default if given is None else given.timestamp()
