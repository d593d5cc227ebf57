"""What a retraction would take from a placement's groups, and what it could not reach."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from heapq import nlargest
from math import ceil

from msgspec import structs

from denband.errors import NotFoundError, UnreadableStateError
from denband.serving import decision_ids
from denband.serving.pacing import Turn, for_each
from denband.serving.state import own_ids, summaries
from denband.serving.state.keys import GroupKeys, group_keys, keys_named, placement_id
from denband.serving.state.retractions import Criteria, Job, Reach
from denband.serving.undo.surveying import Survey, survey
from denband.store.interface import Store

MOST_LISTED = 100


@dataclass(slots=True)
class Meter:
    """How much of some work is done."""

    total: float = 0.0
    done: float = 0.0

    def add(self, amount: float) -> None:
        self.done += amount

    @property
    def share(self) -> float:
        return min(self.done / self.total, 1.0) if self.total else 0.0


def criteria_of(job: Job, keys: GroupKeys) -> Criteria:
    """For one group or for the pool, once the job's ids have been located."""
    criteria = job.criteria if keys.is_pool else structs.replace(job.criteria, groups=None)
    if job.located is None:
        return criteria
    lists = job.located.values() if keys.is_pool else [job.located.get(keys.id, [])]
    return structs.replace(criteria, keys=frozenset(key for of_group in lists for key in of_group))


def named_groups(job: Job) -> set[bytes]:
    """Their ids. Empty if the job is for all groups."""
    return {keys_named(job.placement, group).id for group in job.criteria.groups or ()}


class Check:
    def __init__(self, store: Store, salt: bytes, job: Job, meter: Meter) -> None:
        self._store, self._job, self._meter, self._turn = store, job, meter, Turn()
        self._placement = placement_id(job.placement)
        # The groups that have something to retract.
        self.affected: dict[bytes, Survey] = {}
        # Why each of the groups that could not be read could not.
        self.damage: list[str] = []
        # Those whose logs do not reach back to all that may match.
        self._short: list[Survey] = []
        # Those in which an own id may have been, if it is found nowhere.
        self._trimmed: list[Survey] = []
        # The group and the key of each issued id, the callers' own ids, and those keys again by group.
        self._issued: dict[str, tuple[bytes, bytes]] = {}
        self._own_ids: frozenset[str] = frozenset()
        self._keys: defaultdict[bytes, set[bytes]] = defaultdict(set)
        if job.decision_ids and job.located is None:
            self._own_ids = frozenset(each for each in job.decision_ids if not each.startswith(decision_ids.PREFIX))
            for decision_id in job.decision_ids:
                if (read := decision_ids.read(salt, decision_id)) and read[0].startswith(self._placement):
                    self._issued[decision_id] = read[:2]
                    self._keys[read[0]].add(read[1])

    async def run(self) -> None:
        groups = await self._groups()
        self._meter.total = len(groups)
        await for_each(groups, self._survey)

    async def record(self) -> None:
        """Put what was found into the job."""
        job, result, surveys = self._job, self._job.result, self.affected.values()
        result.waiting, result.rewards = sum(each.waiting for each in surveys), sum(each.rewards for each in surveys)
        result.decisions, result.groups = result.waiting + sum(each.logged for each in surveys), len(surveys)
        if job.decision_ids:
            job.located = {group: list(each.found) for group, each in self.affected.items()}
            result.unknown_ids = await self._unknown_ids(job.decision_ids)
        short = self._short + (self._trimmed if self._own_ids.intersection(result.unknown_ids) else [])
        shortest = nlargest(MOST_LISTED, short, lambda each: each.beyond_reach.newest)
        result.out_of_reach = list(map(reach_of, shortest))
        causes = [shortfall(result.out_of_reach, by_id=bool(job.decision_ids))] if short else []
        result.detail = ". ".join(causes + self.damage[:1]) or None

    async def _groups(self) -> list[GroupKeys]:
        job = self._job
        named = named_groups(job)
        if job.decision_ids and not self._own_ids:
            holding = self._keys if job.located is None else job.located
            return [group_keys(group) for group in holding if not named or group in named]
        if named:
            return list(map(group_keys, named))
        return [keys async for chunk in summaries.groups(self._store, self._placement) for keys in chunk]

    async def _survey(self, keys: GroupKeys) -> None:
        criteria = criteria_of(self._job, keys)
        if self._job.decision_ids and self._job.located is None:
            criteria = structs.replace(criteria, keys=frozenset(self._keys.get(keys.id, ())), own_ids=self._own_ids)
        try:
            found = await survey(self._store, keys, criteria, self._turn)
        except NotFoundError:
            return
        except UnreadableStateError as error:
            self.damage.append(await damage_of(self._store, keys, error))
            return
        finally:
            self._meter.add(1)
        if found.has_work(criteria) or found.waiting or (found.is_marked and self._job.result.status == "running"):
            self.affected[keys.id] = found
        if found.falls_short(criteria):
            self._short.append(found)
        elif self._own_ids and not found.reaches(criteria.since):
            self._trimmed.append(found)

    async def _unknown_ids(self, ids: list[str]) -> list[str]:
        surveys = self.affected.values()
        found = {own_id for each in surveys for own_id in each.found_own_ids}
        found_keys = {key for each in surveys for key in each.found}
        found |= {decision_id for decision_id, (_, key) in self._issued.items() if key in found_keys}
        # A decision that was dropped is known only by its claim.
        async for claim in own_ids.claims_of(self._store, sorted(self._own_ids - found)):
            if claim.group.startswith(self._placement):
                found.add(claim.recommendation.decision_id)
        return [decision_id for decision_id in dict.fromkeys(ids) if decision_id not in found]


def reach_of(found: Survey) -> Reach:
    """Rounded up, so that a retraction from that time on is in reach."""
    return Reach(found.group, datetime.fromtimestamp(ceil(found.beyond_reach.newest * 1e3 + 0.01) / 1e3, UTC))


async def damage_of(store: Store, keys: GroupKeys, error: UnreadableStateError) -> str:
    name = f"The group with id {keys.id.hex()}"
    with suppress(UnreadableStateError):
        (listed,) = await store.read(summaries.get(keys))
        name = f"Group {summaries.decode(listed[0]).group!r}" if listed else name
    return f"{name} cannot be read, so nothing of it can be undone until it is repaired: {error}"


def shortfall(reaches: list[Reach], *, by_id: bool = False) -> str:
    worst = reaches[0]
    since = worst.since.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    others = ", and other groups' fall short too" if reaches[1:] else ""
    older = "Some of these ids may be older" if by_id else "Older decisions may match"
    return (
        f"The kept log of group {worst.group!r} reaches back only to {since}{others}. {older}, and what they taught"
        " cannot be undone, except by forgetting the group"
    )
