"""Decisions with a caller's own id.

Feedback brings only the id, so a ticket, found by the id alone, says where the decision is kept. On a cluster the
two may be on different nodes. The ticket is therefore written first and holds all that filing the decision takes:
whoever finds it can finish the job, and a mark beside the decision makes sure that it is done once.
"""

import time

from msgspec import Struct

from denband import limits
from denband.answers import Recommendation
from denband.errors import InvalidInputError
from denband.serving.state import keys as layout
from denband.serving.state.records import KEY_BYTES, SHOWN, Birth, answer_member
from denband.store import codec
from denband.store import operations as op
from denband.store.interface import Store

# A ticket outlives its window by at least this, so that a late reward is told that it is late.
AFTERLIFE_SECONDS = 300
FILED = b"1"


class Held(Struct, array_like=True):
    """A reward, or with no reward a confirmation, that came before its decision."""

    time: float
    arm: str | None
    reward: float | None


class Filing(Struct, array_like=True):
    group: bytes
    stored_birth: bytes
    member: bytes
    held: list[Held]
    lifetime: float
    recommendation: Recommendation

    @property
    def key(self) -> bytes:
        return self.member[:KEY_BYTES]


class Ticket(Struct, array_like=True):
    held: list[Held] = []
    filing: Filing | None = None


class Tickets:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def find(self, decision_id: str, *, urgent: bool = False) -> tuple[bytes | None, Ticket]:
        (stored,) = await self._store.read(op.get(layout.ticket(decision_id)), urgent=urgent)
        return stored, codec.decode(stored, Ticket) if stored else Ticket()

    async def claim(self, decision_id: str, filing: Filing, window: float) -> Filing:
        """Give the id to this decision, along with any answers held for it. If it is taken, return its owner."""
        key, stored = layout.ticket(decision_id), None
        while True:
            claim = [op.require_value(key, stored), op.put(key, codec.encode(Ticket([], filing)), filing.lifetime)]
            if await self._store.run(claim, urgent=True) is not None:
                return filing
            stored, ticket = await self.find(decision_id, urgent=True)
            if ticket.filing:
                return ticket.filing
            filing.held = [each for each in ticket.held if each.time >= time.time() - window]

    async def file(self, filing: Filing, *, urgent: bool) -> bool:
        """Add the decision to its group, unless that was done before. False if the group has been forgotten."""
        keys, stored_birth = layout.group_keys(filing.group), filing.stored_birth
        mark = keys.filed(filing.key)
        writes = [op.put(mark, FILED, filing.lifetime), op.add(keys.decisions, [filing.member])]
        if answers := _joined(filing):
            writes.append(op.add(keys.answers, answers))
        writes.append(op.add(keys.agenda, keys.wake))
        while True:
            conditions = [op.require_value(keys.birth, stored_birth), op.require_value(mark, None)]
            if await self._store.run(conditions + writes, urgent=urgent) is not None:
                return True
            marked, stored_birth = await self._store.read(op.get(mark), op.get(keys.birth), urgent=urgent)
            if marked:
                return True
            # The record also changes while the group lives, as when its list length is fixed.
            if (
                not stored_birth
                or codec.decode(stored_birth, Birth).key != codec.decode(filing.stored_birth, Birth).key
            ):
                return False

    async def withdraw(self, decision_id: str, filing: Filing) -> None:
        """Free the id of a decision that can never be filed."""
        key = layout.ticket(decision_id)
        stored, ticket = await self.find(decision_id, urgent=True)
        if ticket.filing and ticket.filing.member == filing.member:
            freed = op.put(key, codec.encode(Ticket(filing.held)), filing.lifetime)
            await self._store.run([op.require_value(key, stored), freed], urgent=True)

    async def secure(self, decision_id: str, stored: bytes | None) -> bool:
        """Make sure that answers held by an earlier call, which may have failed halfway, are durable."""
        return await self._store.run([op.require_value(layout.ticket(decision_id), stored)], durable=True) is not None

    async def hold(self, decision_id: str, stored: bytes | None, ticket: Ticket, held: Held, seconds: float) -> bool:
        """Keep an answer for a decision that may yet come. False if the ticket changed meanwhile."""
        if len(ticket.held) > limits.SLOTS:
            raise InvalidInputError("arm", f"rewards for {limits.SLOTS} arms already wait for this decision, the limit")
        key = layout.ticket(decision_id)
        holding = [op.require_value(key, stored), op.put(key, codec.encode(Ticket([*ticket.held, held])), seconds)]
        return await self._store.run(holding, durable=True) is not None


def _joined(filing: Filing) -> list[bytes]:
    """The held answers that fit a slot; the first for each stands."""
    arms = filing.recommendation.arms
    answers: dict[int, bytes] = {}
    for each in filing.held:
        if each.reward is None:
            answers[SHOWN] = answer_member(filing.key, SHOWN)
        elif each.arm in arms or (each.arm is None and len(arms) == 1):
            slot = 0 if each.arm is None else arms.index(each.arm)
            answers.setdefault(slot, answer_member(filing.key, slot, each.reward))
    return list(answers.values())
