"""/feedback and /shown: attach an answer to a waiting decision, once."""

import time
from collections import defaultdict
from dataclasses import dataclass

from denband.answers import Receipt
from denband.errors import (
    InvalidInputError,
    NotFoundError,
    UnavailableError,
    UnreadableStateError,
    WindowClosedError,
)
from denband.serving.events import Events
from denband.serving.state import decision_ids
from denband.serving.state.decision_ids import DEFERRED, SLATE, UNCONFIRMED
from denband.serving.state.keys import GroupKeys, group_keys
from denband.serving.state.placements import Placements
from denband.serving.state.records import KEY_BYTES, SHOWN, Decision, Ledger, answer_member, key_time
from denband.serving.state.tickets import Filing, Held, Ticket, Tickets
from denband.serving.train.learner import Learner
from denband.store import codec
from denband.store.interface import Store
from denband.store.operations import add, after, count, get, members, require_count

ACCEPTED, DUPLICATE, HELD, LEARNED = Receipt("accepted"), Receipt("duplicate"), Receipt("held"), Receipt("learned")
MOST_VISITS = 20


@dataclass(slots=True)
class Attached:
    receipt: Receipt
    # Where the decision is. A held answer has none yet.
    keys: GroupKeys | None = None
    key: bytes = b""


class Rewarder:
    def __init__(
        self, store: Store, placements: Placements, tickets: Tickets, learner: Learner, events: Events
    ) -> None:
        self._store, self._placements, self._tickets = store, placements, tickets
        self._learner, self._events = learner, events

    async def attach(self, decision_id: str, arm: str | None, reward: float | None) -> Attached:
        """Store a reward; or, with None, that a deferred decision was shown."""
        if decision_id.startswith(decision_ids.PREFIX):
            group, key, flags = decision_ids.read(self._placements.salt, decision_id) or await self._reread(decision_id)
            keys, filing = group_keys(group), None
            self._check_window(keys, key)
            if reward is None:
                slot = SHOWN
            elif arm is None and not flags & SLATE:
                slot = 0
            else:
                slot = await self._slot_in_store(keys, key, arm)
        else:
            found = await self._filing_or_hold(decision_id, arm, reward)
            if isinstance(found, Receipt):
                self._events[found.status, b""] += reward is not None
                return Attached(found)
            filing = found
            keys, key, flags = group_keys(filing.group), filing.key, 0
            if reward is None:
                flags = decision_ids.flags_of(codec.decode(filing.member[KEY_BYTES:], Decision))
            self._check_window(keys, key)
            slot = SHOWN if reward is None else _slot(filing.recommendation.arms, arm)

        if reward is not None:
            answer = answer_member(key, slot, reward)
        elif flags & DEFERRED:
            answer = answer_member(key, slot)
        else:
            # It counts already, and a learner would not look for a confirmation to clear away.
            return Attached(ACCEPTED)
        transaction = (
            require_count(keys.decisions, key, after(key), 1),
            require_count(keys.answers, b"%b%c" % (key, slot), b"%b%c" % (key, slot + 1), 0),
            add(keys.answers, (answer,)),
            add(keys.agenda, keys.wake),
        )
        stored = await self._store.run(transaction, durable=True) is not None
        if not stored and filing:
            # Whoever took the ticket may not have filed the decision yet.
            await self._tickets.file(filing, urgent=False)
            stored = await self._store.run(transaction, durable=True) is not None
        receipt = ACCEPTED if stored else await self._why_not(keys, key, flags)
        if reward is not None:
            self._events[receipt.status, keys.placement] += 1
        return Attached(receipt, keys, key)

    async def learned(self, attached: list[Attached]) -> list[Receipt]:
        """Learn the rewards now if the rule allows, so that this worker's next answer reflects them."""
        by_group: defaultdict[bytes, set[bytes]] = defaultdict(set)
        for each in attached:
            if each.keys:
                by_group[each.keys.id].add(each.key)
        reasons = {b"": "its decision has not arrived yet"}
        for group, decisions in by_group.items():
            try:
                reasons |= await self._learn(group_keys(group), decisions)
            except (UnavailableError, UnreadableStateError) as error:
                reasons |= dict.fromkeys(decisions, f"it is stored, but cannot be learned now: {error}")
        return [_after_waiting(each.receipt, reasons.get(each.key)) for each in attached]

    async def _learn(self, keys: GroupKeys, decisions: set[bytes]) -> dict[bytes, str]:
        """Visit the group, and say why each of these decisions that still waits does so."""
        for _ in range(MOST_VISITS):
            joined = await self._learner.visit(keys)
            if joined is None:
                return dict.fromkeys(decisions, "its group has been forgotten")
            unsure = sorted(decisions - {each.key for _, _, entry in joined.entries for each in entry.settled})
            found = (
                await self._store.read(*(count(keys.decisions, key, after(key)) for key in unsure)) if unsure else []
            )
            decisions = {key for key, waits in zip(unsure, found, strict=True) if waits}
            if len(decisions) < len(unsure):
                # Another visit settled some, perhaps after this one had looked.
                await self._learner.visit(keys)
            if not decisions:
                return {}
            if joined.due != 0:
                return await self._hindrances(keys, sorted(decisions))
        return dict.fromkeys(decisions, "the group's learner is still working through earlier rewards")

    def _check_window(self, keys: GroupKeys, key: bytes) -> None:
        if time.time() - key_time(key) > self._placements.settings(keys.placement).reward_window_seconds:
            raise self._too_late(keys)

    def _too_late(self, keys: GroupKeys) -> WindowClosedError:
        self._events["late", keys.placement] += 1
        window = self._placements.settings(keys.placement).reward_window_seconds
        return WindowClosedError(f"the decision's window has ended (reward_window_seconds is {window:g})")

    async def _reread(self, decision_id: str) -> tuple[bytes, bytes, int]:
        await self._placements.sync()
        if found := decision_ids.read(self._placements.salt, decision_id):
            return found
        self._events["unknown", b""] += 1
        raise NotFoundError("this service never issued that decision_id")

    async def _slot_in_store(self, keys: GroupKeys, key: bytes, arm: str | None) -> int:
        (found,) = await self._store.read(members(keys.decisions, key, after(key)))
        if found:
            return _slot(codec.decode(found[0][KEY_BYTES:], Decision).arms, arm)
        # It no longer waits, so any slot gets the same refusal.
        return 0

    async def _filing_or_hold(self, decision_id: str, arm: str | None, reward: float | None) -> Filing | Receipt:
        if not self._placements.synced:
            # The windows are not known yet.
            await self._placements.sync()
        while True:
            stored, ticket = await self._tickets.find(decision_id)
            if ticket.filing:
                return ticket.filing
            if _already_held(ticket, arm, reward):
                if await self._tickets.secure(decision_id, stored):
                    return DUPLICATE
                continue
            held = Held(time.time(), arm, reward)
            if await self._tickets.hold(decision_id, stored, ticket, held, self._placements.longest_window()):
                return HELD

    async def _why_not(self, keys: GroupKeys, key: bytes, flags: int) -> Receipt:
        """A decision leaves the store only when it is answered, its window ends or its group is forgotten."""
        stored, waiting = await self._store.read(get(keys.ledger), count(keys.decisions, key, after(key)))
        if waiting:
            return DUPLICATE
        ledger = codec.decode(stored, Ledger) if stored else None
        if ledger is None or key_time(ledger.birth) > key_time(key) or flags & UNCONFIRMED:
            self._events["unknown", keys.placement] += 1
            unconfirmed = "the decision was answered with recorded: false, and is not waiting for a reward"
            raise NotFoundError(unconfirmed if flags & UNCONFIRMED else "the decision's group has been forgotten")
        if key <= ledger.expired_through:
            raise self._too_late(keys)
        return DUPLICATE

    async def _hindrances(self, keys: GroupKeys, decisions: list[bytes]) -> dict[bytes, str]:
        window = self._placements.settings(keys.placement).reward_window_seconds
        rule = f"a group learns in decision order, and a decision may wait {window:g} seconds for its rewards"
        counts = await self._store.read(*(count(keys.decisions, b"", key) for key in decisions))
        return {
            key: f"earlier decisions are unsettled ({earlier}): {rule}"
            if earlier
            else f"other slots are unanswered: {rule}"
            for key, earlier in zip(decisions, counts, strict=True)
        }


def _after_waiting(receipt: Receipt, reason: str | None) -> Receipt:
    if reason and receipt.status != "rejected":
        return Receipt(receipt.status, reason)
    return LEARNED if receipt.status == "accepted" else receipt


def _slot(arms: list[str], arm: str | None) -> int:
    if arm is None and len(arms) > 1:
        raise InvalidInputError("arm", f"is needed, because the decision filled {len(arms)} slots")
    if arm is not None and arm not in arms:
        raise InvalidInputError("arm", f"{arm!r} was not shown in this decision")
    return 0 if arm is None else arms.index(arm)


def _already_held(ticket: Ticket, arm: str | None, reward: float | None) -> bool:
    return any(held.arm == arm and (held.reward is None) == (reward is None) for held in ticket.held)
