"""Decisions with a caller's own id.

Feedback brings only the id, so a record that is found by the id alone says where the decision is kept. On a cluster
the two may be on different nodes. The id is therefore claimed first, by a record that holds all that it takes to
deliver the decision to its group. Whoever finds it can finish the job, and a mark makes sure that it is done once.

A claim does not expire by itself, since its window may be raised or held open by an outage. It is listed among its
partition's expiries, by the earliest time at which it may be removed.
"""

import asyncio
import time
from base64 import urlsafe_b64decode
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from hashlib import blake2b

from msgspec import Struct, msgpack

from denband import limits
from denband.answers import Recommendation
from denband.errors import InvalidInputError, UnreadableStateError
from denband.serving.pacing import Turn, chunks, for_each
from denband.serving.state import Transaction, schedule, waiting
from denband.serving.state import keys as layout
from denband.serving.state.groups import HEADER
from denband.serving.state.keys import GROUP_ID_BYTES, OWN_ID_EXPIRIES, PARTITIONS, PLACEMENT_ID_BYTES, TIMESTAMP_BYTES
from denband.serving.state.waiting import KEY_BYTES
from denband.store import codec
from denband.store import operations as op
from denband.store.chunks import read_in_chunks
from denband.store.interface import Store

# A claim outlives its window by this, so that a late reward is told that it is late.
AFTERLIFE_SECONDS = 300
_DELIVERED = b"1"


class Held(Struct, array_like=True):
    """A reward, or with no reward a confirmation, that came before its decision."""

    time: float
    arm: str | None
    reward: float | None
    # The arms that a confirmation names, if it is not for all.
    seen: list[str] | None = None
    event: str | None = None


class Claim(Struct, array_like=True):
    """A decision that has taken an id."""

    group: bytes
    stored_header: bytes
    member: bytes
    held: list[Held]
    # How long the mark of its delivery lasts.
    lifetime: float
    recommendation: Recommendation
    # A digest of the candidates' ids. Format version 1 kept none.
    candidates: bytes = b""

    @property
    def key(self) -> bytes:
        return self.member[:KEY_BYTES]


class Pointer(Struct, array_like=True):
    """All that is left of a claim once its decision has settled, while late events may still come."""

    group: bytes
    key: bytes


class OwnId(Struct, array_like=True):
    held: list[Held] = []
    claim: Claim | None = None
    # It expires by itself, and gives way to a new decision with the same id.
    pointer: Pointer | None = None
    # Likewise. Its decision was retracted or forgotten, and this only keeps further feedback from being held.
    is_retracted: bool = False


class Expiry(Struct, frozen=True):
    """A member of a partition's expiries, without its time."""

    group: bytes
    decision: bytes
    digest: bytes

    @property
    def placement(self) -> bytes:
        return self.group[:PLACEMENT_ID_BYTES]

    def member(self, due: float) -> bytes:
        return layout.timestamp(due) + self.group + self.decision + self.digest


def candidates_digest(ids: list[str]) -> bytes:
    """The order of the ids does not matter."""
    return blake2b(msgpack.encode(sorted(ids)), digest_size=8).digest()


def decode(stored: bytes | None) -> OwnId:
    return codec.decode(stored, OwnId) if stored else OwnId()


async def find(store: Store, decision_id: str, *, urgent: bool = False) -> tuple[bytes | None, OwnId]:
    (stored,) = await store.read(op.get(_key(decision_id)), urgent=urgent)
    return stored, decode(stored)


async def take(store: Store, decision_id: str, claim: Claim, window: float, has_events: bool) -> Claim:
    """Give the id to this decision, along with any feedback held for it. If it is taken, return its owner."""
    digest, stored = layout.own_id_digest(decision_id), None
    while True:
        transaction = [op.require_value(layout.own_id_key(digest), stored), *_storing(digest, claim)]
        if await store.run(transaction, urgent=True) is not None:
            return claim
        stored, found = await find(store, decision_id, urgent=True)
        if found.claim:
            return found.claim
        # A placement without events would have refused one, and must not take it for its plain reward.
        fitting = (held for held in found.held if has_events or not held.event)
        claim.held = [held for held in fitting if held.time >= time.time() - window]


async def deliver(store: Store, claim: Claim, *, urgent: bool) -> bool:
    """Add the decision to its group, unless that was done before. False if the group has been forgotten."""
    keys, stored_header = layout.group_keys(claim.group), claim.stored_header
    mark = keys.delivered(claim.key)
    writes = [mark_delivered(claim), waiting.add_decision(keys, claim.member), schedule.wake(keys)]
    if feedback := _held_feedback(claim):
        writes.append(waiting.add_feedback(keys, feedback))
    # Once its mark may have expired, a second delivery could not be told from the first.
    in_time = time.time() < waiting.key_time(claim.key) + claim.lifetime - AFTERLIFE_SECONDS / 2
    while True:
        conditions = [HEADER.require(keys, stored_header), op.require_value(mark, None)]
        if in_time and await store.run(conditions + writes, urgent=urgent) is not None:
            return True
        marked, stored_header = await store.read(op.get(mark), HEADER.get(keys), urgent=urgent)
        # The header also changes while the group lives, as when its list length is fixed.
        if not stored_header or HEADER.decode(stored_header).created != HEADER.decode(claim.stored_header).created:
            return False
        if marked or not in_time:
            return True


def mark_delivered(claim: Claim) -> op.Operation:
    return op.put(layout.group_keys(claim.group).delivered(claim.key), _DELIVERED, claim.lifetime)


async def withdraw(store: Store, decision_id: str, claim: Claim) -> None:
    """Free the id of a decision whose group has been forgotten."""
    digest = layout.own_id_digest(decision_id)
    stored, found = await find(store, decision_id, urgent=True)
    if found.claim and found.claim.member == claim.member:
        transaction = [
            op.require_value(layout.own_id_key(digest), stored),
            op.put(layout.own_id_key(digest), codec.encode(OwnId(claim.held)), claim.lifetime),
            op.remove(_expiries_key(digest), [_first_expiry(digest, claim)]),
        ]
        await store.run(transaction, urgent=True)


async def confirm(store: Store, decision_id: str, stored: bytes | None) -> bool:
    """Make sure that feedback held by an earlier call, which may have failed halfway, is durable."""
    return await store.run([op.require_value(_key(decision_id), stored)], durable=True) is not None


def held_with(held: list[Held], new: Held) -> list[Held] | None:
    """What is held once this has come too. None if it is a repeat."""
    same = next((each for each in held if _subject(each) == _subject(new)), None)
    if same is None:
        return [*held, new]
    if same.seen is None or (new.seen is not None and set(new.seen) <= set(same.seen)):
        return None
    seen = None if new.seen is None else sorted({*same.seen, *new.seen})
    if seen and len(seen) > limits.SLOTS:
        raise InvalidInputError("arms", f"with those that already wait for this decision, are over {limits.SLOTS}")
    return [Held(new.time, None, None, seen) if each is same else each for each in held]


def _subject(held: Held) -> tuple[str | None, str | None, bool]:
    return held.arm, held.event, held.reward is None


async def hold(store: Store, decision_id: str, stored: bytes | None, held: list[Held], seconds: float) -> bool:
    """Keep feedback for a decision that may yet come. False if the record changed meanwhile."""
    # One more than the slots, for the confirmation.
    if len({each.arm for each in held}) > limits.SLOTS + 1 or len(held) > limits.SLOTS * limits.EVENTS + 1:
        raise InvalidInputError("arm", f"rewards for {limits.SLOTS} arms already wait for this decision, the limit")
    key = _key(decision_id)
    transaction = [op.require_value(key, stored), op.put(key, codec.encode(OwnId(held)), seconds)]
    return await store.run(transaction, durable=True) is not None


# Expiries


def get_due(partition: int, now: float, limit: int) -> op.Operation:
    return op.members(OWN_ID_EXPIRIES[partition], b"", layout.timestamp(now), limit)


def decode_expiry(member: bytes) -> Expiry:
    group_end = TIMESTAMP_BYTES + GROUP_ID_BYTES
    decision_end = group_end + KEY_BYTES
    return Expiry(member[TIMESTAMP_BYTES:group_end], member[group_end:decision_end], member[decision_end:])


def require_due(partition: int, members: Sequence[bytes]) -> op.Operation:
    """That what `get_due` gave is still there. Once a claim has gone, its key may hold a pointer or a new claim."""
    return op.require_count(OWN_ID_EXPIRIES[partition], b"", members[-1] + b"\0", len(members))


def expire(partition: int, ended: Sequence[bytes], postponed: dict[bytes, float]) -> Transaction:
    """Remove the claims of some members of the expiries, and give other members a later time."""
    key = OWN_ID_EXPIRIES[partition]
    deletions = [op.delete(layout.own_id_key(decode_expiry(member).digest)) for member in ended]
    later = [decode_expiry(member).member(due) for member, due in postponed.items()]
    additions = [op.add(key, later)] if later else []
    return [op.remove(key, [*ended, *postponed]), *deletions, *additions]


async def leave_pointers(store: Store, lifetimes: dict[Expiry, float]) -> Transaction:
    """The writes that put pointers in the place of one partition's claims, each for this many seconds."""
    keys = [layout.own_id_key(expiry.digest) for expiry in lifetimes]
    found = await store.read(*map(op.get, keys)) if keys else []
    return [
        op.put(key, codec.encode(OwnId(pointer=Pointer(claim.group, claim.key))), seconds)
        for key, stored, seconds in zip(keys, found, lifetimes.values(), strict=True)
        if (claim := _decode_if_readable(stored).claim)
    ]


def _decode_if_readable(stored: bytes | None) -> OwnId:
    with suppress(UnreadableStateError):
        return decode(stored)
    return OwnId()


# Removing them before their time


async def erase_claims(store: Store, placement: bytes) -> None:
    for partition, key in enumerate(OWN_ID_EXPIRIES):
        async for chunk in read_in_chunks(store, key):
            if own := [member for member in chunk if decode_expiry(member).placement == placement]:
                await store.run(expire(partition, own, {}))


async def erase_pointers(store: Store, placement: bytes) -> None:
    """This walks the whole store."""

    def is_unwanted(found: OwnId) -> bool:
        return found.pointer is not None and found.pointer.group.startswith(placement)

    async for keys in all_keys(store):
        await _replace_where(store, keys, is_unwanted, lambda key: [op.delete(key)])


async def claims_of(store: Store, decision_ids: Sequence[str]) -> AsyncIterator[Claim]:
    for chunk in chunks(decision_ids):
        for claim in filter(None, await _read_claims(store, map(layout.own_id_digest, chunk))):
            yield claim


async def claims_where(store: Store, is_wanted: Callable[[Expiry], bool]) -> AsyncIterator[dict[bytes, Claim]]:
    """Each by its member of the expiries."""
    turn = Turn()
    for key in OWN_ID_EXPIRIES:
        async for members in read_in_chunks(store, key):
            for chunk in chunks([member for member in members if is_wanted(decode_expiry(member))]):
                claims = await _read_claims(store, (decode_expiry(member).digest for member in chunk))
                yield {member: claim for member, claim in zip(chunk, claims, strict=True) if claim}
                await turn.give_way()
            await turn.give_way()


async def retract_claims(store: Store, claims: dict[bytes, Claim], window: float, *, keep_held: bool = False) -> None:
    """Of those that `claims_where` gave. With `keep_held`, feedback that came first waits for the id to come again."""
    transactions = []
    for member, claim in claims.items():
        digest = decode_expiry(member).digest
        writes = _retracting(layout.own_id_key(digest), window, claim.held if keep_held else [])
        transactions.append([op.remove(_expiries_key(digest), [member]), *writes])
    await asyncio.gather(*map(store.run, transactions))


async def retract_where(
    store: Store, decision_ids: Iterable[str], is_unwanted: Callable[[OwnId], bool], window: float
) -> None:
    """For pointers and held feedback. A claim must leave the expiries too."""
    await _replace_where(store, map(_key, decision_ids), is_unwanted, lambda key: _retracting(key, window, []))


def _retracting(key: bytes, window: float, held: list[Held]) -> Transaction:
    """For a window, the id then says that it was retracted. A full store takes this, since it begins by removing."""
    return [op.delete(key), op.put(key, codec.encode(OwnId(held, is_retracted=True)), window + AFTERLIFE_SECONDS)]


async def _replace_where(
    store: Store, keys: Iterable[bytes], is_unwanted: Callable[[OwnId], bool], writes: Callable[[bytes], Transaction]
) -> None:
    async def replace(key: bytes) -> None:
        while True:
            (stored,) = await store.read(op.get(key))
            if not is_unwanted(_decode_if_readable(stored)):
                return
            if await store.run([op.require_value(key, stored), *writes(key)]) is not None:
                return

    await for_each(keys, replace)


async def _read_claims(store: Store, digests: Iterable[bytes]) -> list[Claim | None]:
    found = await asyncio.gather(*(store.read(op.get(layout.own_id_key(digest))) for digest in digests))
    return [_decode_if_readable(stored).claim for (stored,) in found]


# Whole records, for backups and migrations


def all_keys(store: Store) -> AsyncIterator[list[bytes]]:
    return store.scan(layout.OWN_ID_PATTERN)


async def read_with_lifetime(store: Store, key: bytes) -> tuple[bytes | None, float]:
    """The record, and the seconds that it has left. They are negative for one that does not expire by itself."""
    stored, milliseconds = await store.read(op.get(key), op.lifetime(key))
    return stored, milliseconds / 1000


def require(key: bytes, stored: bytes | None) -> op.Operation:
    return op.require_value(key, stored)


def put_claim(key: bytes, claim: Claim) -> Transaction:
    return _storing(urlsafe_b64decode(key.rpartition(b":")[2]), claim)


def put_expiring(key: bytes, stored: bytes, seconds: float) -> op.Operation:
    """Any record but a claim."""
    return op.put(key, stored, seconds)


async def erase_all(store: Store) -> None:
    async for keys in all_keys(store):
        await asyncio.gather(*(store.run([op.delete(key)]) for key in keys))
    for key in OWN_ID_EXPIRIES:
        await store.run([op.delete(key)])


def _storing(digest: bytes, claim: Claim) -> Transaction:
    return [
        op.put(layout.own_id_key(digest), codec.encode(OwnId([], claim))),
        op.add(_expiries_key(digest), [_first_expiry(digest, claim)]),
    ]


def _key(decision_id: str) -> bytes:
    return layout.own_id_key(layout.own_id_digest(decision_id))


def _expiries_key(digest: bytes) -> bytes:
    return OWN_ID_EXPIRIES[digest[0] % PARTITIONS]


def _first_expiry(digest: bytes, claim: Claim) -> bytes:
    return Expiry(claim.group, claim.key, digest).member(waiting.key_time(claim.key) + claim.lifetime)


def _held_feedback(claim: Claim) -> list[bytes]:
    """The held feedback that fits a slot; the first for each stands."""
    arms = claim.recommendation.arms
    by_slot: dict[tuple[int, str | None], bytes] = {}
    confirmation = []
    for held in claim.held:
        if held.reward is None:
            slots = None if held.seen is None else [slot for slot, arm in enumerate(arms) if arm in held.seen]
            confirmation = waiting.seen_members(claim.key, slots)
        elif held.arm in arms or (held.arm is None and len(arms) == 1):
            slot = 0 if held.arm is None else arms.index(held.arm)
            by_slot.setdefault((slot, held.event), waiting.feedback_member(claim.key, slot, held.reward, held.event))
    return [*by_slot.values(), *confirmation]
