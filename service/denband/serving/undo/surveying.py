"""Finds a group's decisions that match, and the base from which they can be unlearned. It changes nothing."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from math import inf

from denband.errors import NotFoundError, UnreadableStateError
from denband.serving.pacing import Turn
from denband.serving.state import bases, log, summaries, waiting
from denband.serving.state.bases import ORIGIN, Base
from denband.serving.state.groups import HEADER, PROGRESS, Progress
from denband.serving.state.keys import GroupKeys
from denband.serving.state.log import Record, Settled
from denband.serving.state.retractions import Criteria
from denband.serving.state.waiting import KEY_BYTES, key_time
from denband.store.chunks import read_in_chunks
from denband.store.interface import Store


@dataclass(slots=True)
class Survey:
    group: str
    log_end: int
    is_marked: bool
    # The bases that the log goes on from without a break, oldest first.
    bases: list[Base] = field(default_factory=list)
    # All that the group had learned before the first of them, or at all if there is none.
    beyond_reach: Base = ORIGIN
    # Of the decisions that match: where the first is logged, how many are logged and waiting, and their rewards.
    first: int | None = None
    logged: int = 0
    waiting: int = 0
    rewards: int = 0
    # If the criteria name keys, those that were found, each with its place in the log. A waiting one is at the end.
    found: dict[bytes, float] = field(default_factory=dict)
    found_own_ids: set[str] = field(default_factory=set)

    def base_before(self, offset: int) -> Base | None:
        """The last one that has not learned the record at this offset."""
        return next((base for base in reversed(self.bases) if base.offset <= offset), None)

    def starts_anew(self, criteria: Criteria) -> bool:
        """Whether something is beyond reach, and all of it goes, so that there is no need to reach it."""
        return self.beyond_reach.newest > -inf and criteria.match_all_through(self.beyond_reach.newest)

    def has_work(self, criteria: Criteria) -> bool:
        return self.first is not None or self.starts_anew(criteria)

    def reaches(self, since: float) -> bool:
        return self.beyond_reach.newest == -inf or self.beyond_reach.newest < since

    def falls_short(self, criteria: Criteria) -> bool:
        """Whether decisions that match may have been learned beyond reach."""
        if self.reaches(criteria.since) or self.starts_anew(criteria):
            return False
        return criteria.keys is None or any(map(self._may_be_beyond_reach, criteria.keys | self.found.keys()))

    def _may_be_beyond_reach(self, key: bytes) -> bool:
        beyond = self.beyond_reach
        return self.found[key] < beyond.offset if key in self.found else key_time(key) <= beyond.logged


async def survey(store: Store, keys: GroupKeys, criteria: Criteria, turn: Turn) -> Survey:
    """The waiting decisions are read first, so one that settles meanwhile is not missed."""
    chunks = waiting_decisions(store, keys, criteria.match, turn)
    waited = {each.key: each.decision.own_id async for chunk in chunks for each in chunk}
    result = await survey_log(store, keys, criteria, turn, waited)
    result.waiting = len(waited)
    if criteria.keys is not None:
        result.found |= dict.fromkeys(waited, inf)
        result.found_own_ids.update(filter(None, waited.values()))
    return result


async def survey_log(
    store: Store, keys: GroupKeys, criteria: Criteria, turn: Turn, waited: dict[bytes, str | None] | None = None
) -> Survey:
    """Decisions that turn out to be logged are taken out of `waited`."""
    listed, stored_header, stored_progress, index = await store.read(
        summaries.get(keys), HEADER.get(keys), PROGRESS.get(keys), bases.get_index(keys)
    )
    if not listed:
        raise NotFoundError("there is no such group")
    summary = summaries.decode(listed[0])
    header, progress = HEADER.decode(stored_header), PROGRESS.decode(stored_progress)
    if header.damage:
        raise UnreadableStateError(header.damage)
    known = [ORIGIN, *bases.decode_index(index)]
    result, newest = Survey(summary.group, progress.log_end, header.retracting), summary.updated
    # Nothing before such a base matches, unless a retraction that is under way has made it.
    before_all = [base.offset for base in known if base.newest < criteria.since and not header.retracting]
    chain = _Chain(max(before_all, default=0))
    async for record in log.stored_records(store, keys, chain.whole_from, progress.log_end):
        chain.add(record)
        newest = max(newest, record.entry.time)
        if matching := list(filter(criteria.match, record.settled)):
            _note(result, record, matching, with_keys=criteria.keys is not None)
            if waited:
                for each in matching:
                    waited.pop(each.key, None)
        await turn.give_way()
    chain.end_at(progress)
    result.bases = [base for base in known if base.offset >= chain.whole_from]
    result.beyond_reach = result.bases[0] if result.bases else Base(progress.log_end, newest, newest)
    return result


async def waiting_decisions(
    store: Store, keys: GroupKeys, match: Callable[[Settled], bool], turn: Turn
) -> AsyncIterator[list[Settled]]:
    """Those that match, a chunk at a time, and without their rewards."""
    async for members in read_in_chunks(store, keys.decisions):
        decisions = (Settled(member[:KEY_BYTES], waiting.decode_decision(member), []) for member in members)
        if matching := list(filter(match, decisions)):
            yield matching
        await turn.give_way()


def _note(result: Survey, record: Record, matching: list[Settled], *, with_keys: bool) -> None:
    if result.first is None:
        result.first = record.start
    result.logged += sum(not each.is_late for each in matching)
    result.rewards += sum(len(each.rewards) - each.rewards.count(None) for each in matching)
    if with_keys:
        for each in matching:
            # The decision of a late event is found before it, unless that has been trimmed away.
            result.found.setdefault(each.key, -inf if each.is_late else record.start)
        result.found_own_ids.update(filter(None, (each.decision.own_id for each in matching)))


class _Chain:
    """Follows a log's records, to find from where on they hold all that was learned."""

    def __init__(self, start: int) -> None:
        self.whole_from = self._end = start
        self._last: bytes | None = None

    def add(self, record: Record) -> None:
        if record.is_abridged:
            self.whole_from = record.end
        elif record.start != self._end or self._last not in (None, record.previous):
            self.whole_from = record.start
        self._end, self._last = record.end, record.id

    def end_at(self, progress: Progress) -> None:
        if self._end != progress.log_end or self._last not in (None, progress.last_record):
            self.whole_from = progress.log_end
