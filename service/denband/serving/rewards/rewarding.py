"""/feedback and /shown: attach feedback to a waiting decision, once."""

import time
from dataclasses import dataclass

from denband.answers import Receipt
from denband.errors import NotFoundError, UnavailableError, WindowClosedError
from denband.serving import decision_ids
from denband.serving.decision_ids import DEFERRED, SLATE
from denband.serving.events import Events
from denband.serving.heartbeat import Heartbeat
from denband.serving.requests import slot_of
from denband.serving.state import own_ids, schedule, waiting
from denband.serving.state.groups import PROGRESS
from denband.serving.state.keys import GroupKeys, group_keys
from denband.serving.state.own_ids import Claim, Held, OwnId
from denband.serving.state.placements import Placements
from denband.serving.state.waiting import KEY_BYTES, SHOWN, key_time
from denband.store.interface import Store

ACCEPTED, DUPLICATE, HELD = Receipt("accepted"), Receipt("duplicate"), Receipt("held")
NOT_STORED = "the store does not have the decision: it was answered with recorded: false"


@dataclass(slots=True)
class Attached:
    receipt: Receipt
    # Where the decision is. Feedback that is held has none yet.
    keys: GroupKeys | None = None
    key: bytes = b""


class Rewarder:
    def __init__(self, store: Store, placements: Placements, heartbeat: Heartbeat, events: Events) -> None:
        self._store, self._placements, self._heartbeat, self._events = store, placements, heartbeat, events

    async def attach(self, decision_id: str, arm: str | None, reward: float | None) -> Attached:
        """Store a reward; or, with None, that a deferred decision was shown."""
        try:
            if decision_id.startswith(decision_ids.PREFIX):
                attached = await self._attach_by_issued_id(decision_id, arm, reward)
            else:
                attached = await self._attach_by_own_id(decision_id, arm, reward)
        except UnavailableError:
            self._heartbeat.note_failure()
            raise
        if reward is not None:
            self._events[attached.receipt.status, attached.keys.placement if attached.keys else b""] += 1
        return attached

    async def _attach_by_issued_id(self, decision_id: str, arm: str | None, reward: float | None) -> Attached:
        group, key, flags = decision_ids.read(self._placements.salt, decision_id) or await self._reread(decision_id)
        keys = group_keys(group)
        self._check_window(keys, key)
        if reward is not None:
            slot = await self._slot_in_store(keys, key, arm) if arm is not None or flags & SLATE else 0
            member = waiting.feedback_member(key, slot, reward)
        elif flags & DEFERRED:
            member = waiting.feedback_member(key, SHOWN)
        else:
            # It counts already, and a learner would not look for a confirmation to clear away.
            return Attached(ACCEPTED)
        transaction = [*waiting.attach_feedback(keys, member), schedule.wake(keys)]
        while await self._store.run(transaction, durable=True) is None:
            if await self._is_repeat(keys, member):
                return Attached(DUPLICATE, keys, key)
        return Attached(ACCEPTED, keys, key)

    async def _attach_by_own_id(self, decision_id: str, arm: str | None, reward: float | None) -> Attached:
        claim = await self._find_or_hold(decision_id, arm, reward)
        if isinstance(claim, Receipt):
            return Attached(claim)
        keys, key = group_keys(claim.group), claim.key
        self._check_window(keys, key)
        if reward is not None:
            member = waiting.feedback_member(key, slot_of(arm, claim.recommendation.arms), reward)
        elif waiting.decode_decision(claim.member).deferred:
            member = waiting.feedback_member(key, SHOWN)
        else:
            return Attached(ACCEPTED)
        transaction = [*waiting.attach_feedback(keys, member), schedule.wake(keys)]
        if await self._store.run(transaction, durable=True) is None:
            # Whoever claimed the id may not have delivered the decision yet.
            await own_ids.deliver(self._store, claim, urgent=False)
            while await self._store.run(transaction, durable=True) is None:
                if await self._is_repeat(keys, member):
                    return Attached(DUPLICATE, keys, key)
        return Attached(ACCEPTED, keys, key)

    def _check_window(self, keys: GroupKeys, key: bytes) -> None:
        now, made = time.time(), key_time(key)
        seconds = self._placements.settings(keys.placement).reward_window_seconds
        # An outage only ever makes a window longer.
        if now > made + seconds and now > self._heartbeat.window(seconds).deadline(made):
            raise self._too_late(keys)

    def _too_late(self, keys: GroupKeys) -> WindowClosedError:
        self._events["late", keys.placement] += 1
        window = self._placements.settings(keys.placement).reward_window_seconds
        return WindowClosedError(f"the decision's window has ended (reward_window_seconds is {window:g})")

    def _unknown(self, placement: bytes, cause: str) -> NotFoundError:
        self._events["unknown", placement] += 1
        return NotFoundError(cause)

    async def _reread(self, decision_id: str) -> tuple[bytes, bytes, int]:
        """This worker may not have the store's salt yet."""
        await self._placements.sync()
        if found := decision_ids.read(self._placements.salt, decision_id):
            return found
        raise self._unknown(b"", "this service never issued that decision_id")

    async def _slot_in_store(self, keys: GroupKeys, key: bytes, arm: str | None) -> int:
        (found,) = await self._store.read(waiting.get_decision(keys, key))
        if found:
            return slot_of(arm, waiting.decode_decision(found[0]).arms)
        # It no longer waits, so any slot gets the same refusal.
        return 0

    async def _find_or_hold(self, decision_id: str, arm: str | None, reward: float | None) -> Claim | Receipt:
        """The decision that has the id. If there is none yet, the feedback is held for it."""
        if not self._placements.synced:
            # The windows are not known yet.
            await self._placements.sync()
        while True:
            stored, found = await own_ids.find(self._store, decision_id)
            if found.claim:
                return found.claim
            if _already_held(found, arm, reward):
                if await own_ids.confirm(self._store, decision_id, stored):
                    return DUPLICATE
                continue
            held = [*found.held, Held(time.time(), arm, reward)]
            if await own_ids.hold(self._store, decision_id, stored, held, self._placements.longest_window()):
                return HELD

    async def _is_repeat(self, keys: GroupKeys, member: bytes) -> bool:
        """Why feedback could not be attached: True for a repeat, False if its decision has only just come."""
        key = member[:KEY_BYTES]
        stored, is_waiting, slot_is_taken, answered = await self._store.read(
            PROGRESS.get(keys),
            waiting.is_waiting(keys, key),
            waiting.slot_has_feedback(keys, member),
            waiting.get_answered_near(keys, key),
        )
        if is_waiting:
            return bool(slot_is_taken)
        if waiting.is_among_answered(key, answered):
            return True
        progress = PROGRESS.decode(stored) if stored else None
        if progress is None or key_time(progress.created) > key_time(key):
            raise self._unknown(keys.placement, f"{NOT_STORED}, or its group has been forgotten")
        if key <= progress.expired_through:
            raise self._too_late(keys)
        if key >= progress.answered_from:
            raise self._unknown(keys.placement, f"{NOT_STORED}, or a failover or a restore has lost it")
        return True


def _already_held(record: OwnId, arm: str | None, reward: float | None) -> bool:
    return any(held.arm == arm and (held.reward is None) == (reward is None) for held in record.held)
