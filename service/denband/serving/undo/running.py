"""Carries out one retraction in a placement: checks it, and then sees to own ids, the groups and the pool.

A worker that takes over a job checks it anew, and so finds just the groups that are left.
"""

from contextlib import suppress

from denband.errors import NotFoundError, UnreadableStateError
from denband.serving.groups import Groups
from denband.serving.pacing import Turn, for_each
from denband.serving.sharing.replacing import Replacer
from denband.serving.state import own_ids, waiting
from denband.serving.state.groups import HEADER
from denband.serving.state.keys import GroupKeys, group_keys, own_id_digest, placement_id, pool_keys
from denband.serving.state.log import Settled
from denband.serving.state.metrics import erase_totals
from denband.serving.state.own_ids import Claim, Expiry, OwnId
from denband.serving.state.placements import Placements
from denband.serving.state.retractions import Criteria, Job
from denband.serving.train.ensembles import Ensembles
from denband.serving.undo.checking import (
    MOST_LISTED,
    Check,
    Meter,
    criteria_of,
    damage_of,
    named_groups,
    reach_of,
    shortfall,
)
from denband.serving.undo.retracting import GroupRetraction
from denband.serving.undo.surveying import Survey, survey_log
from denband.store.interface import Store

# For the meter: a group takes about as long as learning this much of a log.
GROUP_BYTES = 10_000


class Run:
    def __init__(
        self, store: Store, placements: Placements, groups: Groups, ensembles: Ensembles, replacer: Replacer, job: Job
    ) -> None:
        self._store, self._placements, self._groups = store, placements, groups
        self._ensembles, self._replacer, self._job = ensembles, replacer, job
        self._placement, self._turn = placement_id(job.placement), Turn()
        self._affected: dict[bytes, Survey] = {}
        self._touches_pool = True
        self.meter = Meter()

    async def check(self) -> None:
        """Afterwards the job is either over or running."""
        job, result = self._job, self._job.result
        await self._placements.sync()
        check = Check(self._store, self._placements.salt, job, self.meter)
        await check.run()
        self._affected, self.meter = check.affected, Meter()
        if result.status == "running":
            return
        await check.record()
        self._touches_pool = bool(check.affected or result.out_of_reach)
        if result.detail and not job.partial:
            result.status = "refused"
            later = "a later `since`, or " if result.out_of_reach else ""
            result.detail += f". Nothing has changed. Give {later}`partial` to retract all that can be"
        else:
            result.status = "done" if result.dry_run else "running"

    async def retract(self) -> None:
        """Afterwards the job is over."""
        groups, pool = list(map(group_keys, self._affected)), pool_keys(self._placement)
        of_pool = await self._survey_pool(pool) if self._touches_pool else None
        surveys = self._affected | ({pool.id: of_pool} if of_pool else {})
        self.meter.total = sum(map(_work_of, surveys.values()))
        # Their logs might otherwise be trimmed before their turn.
        half_kept = self._placements.settings(self._placement).retention_megabytes * 2**19
        await for_each([group_keys(group) for group, each in surveys.items() if each.log_end > half_kept], self._begin)
        await self._retract_own_ids()
        await for_each(groups, self._retract_group)
        if self._touches_pool and not (of_pool and await self._retract_pool(pool)):
            await self._replacer.replace(self._placement)
        await erase_totals(self._store, self._placement)
        if self._job.result.status == "running":
            self._job.result.status = "done"

    def _of(self, keys: GroupKeys) -> GroupRetraction:
        return GroupRetraction(self._store, self._placements, self._ensembles, keys, self._turn, self.meter.add)

    async def _begin(self, keys: GroupKeys) -> None:
        with suppress(NotFoundError, UnreadableStateError):
            await self._of(keys).begin(criteria_of(self._job, keys))

    async def _retract_group(self, keys: GroupKeys) -> None:
        criteria, result = criteria_of(self._job, keys), self._job.result
        try:
            await self._of(keys).begin(criteria)
            found = await self._of(keys).finish()
        except NotFoundError:
            return
        except UnreadableStateError as error:
            result.status, result.detail = "failed", await damage_of(self._store, keys, error)
            return
        finally:
            self.meter.add(GROUP_BYTES)
            self._groups.expire(keys)
        if found and found.falls_short(criteria) and not self._job.partial:
            # Its log was trimmed just after the check.
            result.out_of_reach = [reach_of(found), *result.out_of_reach][:MOST_LISTED]
            result.status, result.detail = "failed", f"{shortfall(result.out_of_reach)}. All the rest is retracted"

    async def _retract_own_ids(self) -> None:
        """A claim holds its whole decision. Pointers go with their groups' logs, unless ids alone are given."""
        job, criteria, groups = self._job, self._job.criteria, named_groups(self._job)
        window = self._placements.settings(self._placement).longest_window
        digests = set(map(own_id_digest, job.decision_ids or ()))

        def may_match(expiry: Expiry) -> bool:
            return (
                expiry.placement == self._placement
                and criteria.since <= waiting.key_time(expiry.decision) < criteria.until
                and (not groups or expiry.group in groups)
                and (not digests or expiry.digest in digests)
            )

        def matches(claim: Claim) -> bool:
            return criteria.match(Settled(claim.key, waiting.decode_decision(claim.member), []))

        def is_left_over(found: OwnId) -> bool:
            return bool(found.held or (found.pointer and found.pointer.group.startswith(self._placement)))

        async for claims in own_ids.claims_where(self._store, may_match):
            matching = {member: claim for member, claim in claims.items() if matches(claim)}
            await own_ids.retract_claims(self._store, matching, window)
        if job.decision_ids and criteria == Criteria():
            await own_ids.retract_where(self._store, job.decision_ids, is_left_over, window)

    async def _survey_pool(self, keys: GroupKeys) -> Survey | None:
        """None if it must be replaced instead, as when its own log does not reach back far enough."""
        with suppress(NotFoundError, UnreadableStateError):
            found = await survey_log(self._store, keys, criteria_of(self._job, keys), self._turn)
            return found if self._can_unlearn(keys, found) else None
        return None

    def _can_unlearn(self, pool: GroupKeys, found: Survey) -> bool:
        criteria = criteria_of(self._job, pool)
        return not (self._job.result.out_of_reach or found.falls_short(criteria) or found.starts_anew(criteria))

    async def _retract_pool(self, keys: GroupKeys) -> bool:
        """False if it must be replaced after all."""
        with suppress(NotFoundError, UnreadableStateError):
            await self._begin(keys)
            # Outcomes that are still on their way were addressed to the old epoch, and so never arrive.
            (stored,) = await self._store.read(HEADER.get(keys))
            renewing = [HEADER.require(keys, stored), HEADER.put(keys, HEADER.decode(stored).renewed())]
            if await self._store.run(renewing) is None or not await self._survey_pool(keys):
                return False
            await self._of(keys).begin(criteria_of(self._job, keys))
            await self._of(keys).finish()
            await self._groups.refresh(keys, urgent=False)
            return True
        return False


def _work_of(found: Survey) -> int:
    base = found.base_before(found.first) if found.first is not None else None
    return GROUP_BYTES + (found.log_end - base.offset if base else 0)
