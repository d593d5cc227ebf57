"""Joins a group's waiting decisions with their answers, and moves the settled ones to its log in one transaction."""

import os
import time
from dataclasses import dataclass, field

from msgspec import structs

from denband.errors import UnavailableError
from denband.serving.state.keys import GroupKeys
from denband.serving.state.placements import Settings
from denband.serving.state.records import (
    KEY_BYTES,
    MARK_BYTES,
    OFFSET_BYTES,
    SHOWN,
    Decision,
    Entry,
    Ledger,
    Settled,
    key_time,
    offset_bytes,
    read_answer,
)
from denband.serving.train.settling import Page, Reporting, Settlement, Waiting, settle
from denband.store import codec
from denband.store.interface import Store
from denband.store.operations import (
    Operation,
    add,
    after,
    count,
    get,
    members,
    put,
    remove,
    remove_range,
    require_count,
    require_value,
)

SMALLEST_PAGE = 32
LARGEST_PAGE = 2_048
# Log entries stay small, so that learning one does not hold up requests.
ENTRY_DECISIONS = 128
MOST_TRIES = 50


@dataclass(slots=True)
class Pace:
    """What the last visit saw, so that the next one reads about as much as it needs."""

    page: int = 4 * SMALLEST_PAGE
    frontier: bytes = b""


@dataclass(slots=True)
class Joined:
    stored_birth: bytes | None
    ledger: Ledger
    # What was logged just now: each entry's offset, the next one's, and the entry.
    entries: list[tuple[int, int, Entry]] = field(default_factory=list)
    # When to come back unasked: 0 at once, None never.
    due: float | None = None


async def join(store: Store, keys: GroupKeys, settings: Settings, pace: Pace) -> Joined | None:
    """Settle one page of decisions. None if the group has no ledger."""
    for _ in range(MOST_TRIES):
        frontier = pace.frontier
        stored_birth, stored, decisions, answers = await store.read(
            get(keys.birth),
            get(keys.ledger),
            members(keys.decisions, frontier, b"", pace.page),
            members(keys.answers, frontier, b"", 2 * pace.page),
        )
        if stored is None:
            return None
        ledger = codec.decode(stored, Ledger)
        if ledger.frontier != frontier:
            pace.frontier = ledger.frontier
            continue
        ahead = await _page(store, keys, decisions, pace.page, answers, 2 * pace.page)
        passed = await _passed(store, keys, ledger, settings, pace.page) if frontier else Page()
        now = time.time()
        result = settle(ledger, passed, ahead, now - settings.reward_window_seconds, settings.missing_reward)
        joined = Joined(stored_birth, result.ledger)
        if result.ledger != ledger:
            joined.entries, logging = _logging(keys, result.ledger, result.settled, now)
            # Counting fails on a damaged log, before any decision is taken off the waiting list.
            guards = require_value(keys.birth, stored_birth), require_value(keys.ledger, stored), count(keys.log)
            if await store.run([*guards, *_clearing(keys, result), *logging]) is None:
                continue
        pace.frontier = result.ledger.frontier
        joined.due = await _plan(store, keys, settings, pace, result, passed, ahead)
        return joined
    raise UnavailableError("the group keeps changing under this learner")


async def append(store: Store, keys: GroupKeys, settled: list[Settled]) -> bool:
    """Log decisions whose rewards are already known. False if the group does not exist."""
    while True:
        (stored,) = await store.read(get(keys.ledger))
        if stored is None:
            return False
        ledger = codec.decode(stored, Ledger)
        ledger = structs.replace(
            ledger,
            decisions=ledger.decisions + len(settled),
            answered=ledger.answered + len(settled),
            rewards=ledger.rewards + sum(len(each.rewards) - each.rewards.count(None) for each in settled),
        )
        _, logging = _logging(keys, ledger, settled, time.time())
        transaction = [require_value(keys.ledger, stored), *logging, add(keys.agenda, keys.wake)]
        if await store.run(transaction, durable=True) is not None:
            return True


async def _page(
    store: Store, keys: GroupKeys, decisions: list[bytes], limit: int, answers: list[bytes], answer_limit: int
) -> Page:
    if decisions and len(answers) == answer_limit and answers[-1] < (end := after(decisions[-1][:KEY_BYTES])):
        # Slates have many answers each, so that the answers read do not cover the decisions read.
        (answers,) = await store.read(members(keys.answers, decisions[0][:KEY_BYTES], end))
    return Page(_paired(decisions, answers), len(decisions) == limit)


def _paired(decisions: list[bytes], answers: list[bytes]) -> list[Waiting]:
    answers_to: dict[bytes, list[bytes]] = {}
    for answer in answers:
        answers_to.setdefault(answer[:KEY_BYTES], []).append(answer)
    return [
        Waiting(key := member[:KEY_BYTES], member, codec.decode(member[KEY_BYTES:], Decision), answers_to.get(key, []))
        for member in decisions
    ]


async def _passed(store: Store, keys: GroupKeys, ledger: Ledger, settings: Settings, page: int) -> Page:
    """The oldest decisions below the frontier and, if they could be settled, any others there that have answers."""
    search = Reporting(ledger, settings.missing_reward).everything or not ledger.overtook
    limit, answer_limit = (max(SMALLEST_PAGE, page // 4), LARGEST_PAGE) if search else (page, 2 * page)
    decisions, answers = await store.read(
        members(keys.decisions, b"", ledger.frontier, limit), members(keys.answers, b"", ledger.frontier, answer_limit)
    )
    passed = await _page(store, keys, decisions, limit, answers, answer_limit)
    if search and passed.truncated:
        beyond = sorted({answer[:KEY_BYTES] for answer in answers if answer[:KEY_BYTES] > passed.waiting[-1].key})
        found = await store.read(*(members(keys.decisions, key, after(key)) for key in beyond)) if beyond else []
        passed.answered_later = _paired([member for hits in found for member in hits], answers)
        passed.rest_unseen = not ledger.overtook and len(answers) < answer_limit
    return passed


def _clearing(keys: GroupKeys, result: Settlement) -> list[Operation]:
    """Take the settled decisions off the waiting list, unless a reward reached an expired one just in time."""
    operations = []
    if result.expired:
        first, last = result.expired[0].key, result.expired[-1].key
        known = sum(len(waiting.answers) for waiting in result.done if first <= waiting.key <= last)
        operations.append(require_count(keys.answers, first, after(last), known))
    if result.done:
        operations.append(remove(keys.decisions, [waiting.member for waiting in result.done]))
    if answers := [answer for waiting in result.done for answer in waiting.answers]:
        operations.append(remove(keys.answers, answers))
    # /shown may have come since the read.
    deferred = (waiting.key for waiting in result.done if waiting.decision.deferred and waiting.complete)
    return operations + [remove_range(keys.answers, key, after(key)) for key in deferred]


def _logging(
    keys: GroupKeys, ledger: Ledger, settled: list[Settled], now: float
) -> tuple[list[tuple[int, int, Entry]], list[Operation]]:
    """Advance the ledger past new log entries, and give the operations that store both."""
    entries, logged = [], []
    for start in range(0, len(settled), ENTRY_DECISIONS):
        mark = offset_bytes(ledger.log_end) + os.urandom(MARK_BYTES - OFFSET_BYTES)
        entry = Entry(now, settled[start : start + ENTRY_DECISIONS], mark, ledger.last_mark)
        member, ledger.last_mark = mark + codec.encode(entry), mark
        entries.append((ledger.log_end, ledger.log_end + len(member), entry))
        logged.append(member)
        ledger.log_end += len(member)
    stored = put(keys.ledger, codec.encode(ledger))
    return entries, [add(keys.log, logged), stored] if logged else [stored]


async def _plan(
    store: Store, keys: GroupKeys, settings: Settings, pace: Pace, result: Settlement, passed: Page, ahead: Page
) -> float | None:
    """Size the next page, and say when the next visit is due."""
    page, progress = pace.page, len(result.done)
    reporting = Reporting(result.ledger, settings.missing_reward)
    pace.page = min(LARGEST_PAGE, 2 * progress + SMALLEST_PAGE * (4 if reporting.everything else 1))
    done = {waiting.key for waiting in result.done}
    crossed = ahead.truncated and result.ledger.frontier > ahead.waiting[-1].key
    truncated = [read for read in (passed, ahead) if read.truncated]
    if crossed or any(read.waiting[-1].key in done or 2 * progress >= page for read in truncated):
        pace.page = min(LARGEST_PAGE, max(pace.page, 2 * page))
        return 0
    oldest = next((each.key for read in (passed, ahead) for each in read.waiting if each.key not in done), None)
    if oldest is None:
        return None
    if ahead.truncated and await _answered_beyond(store, keys, ahead.waiting[-1]):
        pace.page = LARGEST_PAGE
        if page < LARGEST_PAGE:
            return 0
    return key_time(oldest) + settings.reward_window_seconds


async def _answered_beyond(store: Store, keys: GroupKeys, last: Waiting) -> bool:
    """Whether a run of strays has filled the page while most decisions behind it have rewards that vary."""
    decisions, answers, sample = await store.read(
        count(keys.decisions, last.key),
        count(keys.answers, last.key),
        members(keys.answers, last.key, b"", SMALLEST_PAGE),
    )
    rewards = [reward for slot, reward in map(read_answer, sample) if slot != SHOWN]
    varied = any(reward != rewards[0] or reward == 0 for reward in rewards)
    return varied and 2 * answers * len(rewards) >= decisions * len(last.rewards) * len(sample)
