"""/feedback and /shown: attach feedback to a waiting decision, once."""

import time

from msgspec import Struct

from denband.answers import Receipt
from denband.errors import NotFoundError, UnavailableError, WindowClosedError
from denband.serving import decision_ids
from denband.serving.decision_ids import DEFERRED, SLATE
from denband.serving.events.finding import add_late
from denband.serving.heartbeat import Heartbeat
from denband.serving.requests import slot_of, slots_of
from denband.serving.served import Served
from denband.serving.state import own_ids, schedule, waiting
from denband.serving.state.events.declared import Declared, undeclared
from denband.serving.state.groups import PROGRESS
from denband.serving.state.keys import GroupKeys, group_keys
from denband.serving.state.own_ids import Claim, Held, Pointer
from denband.serving.state.placements import Placements
from denband.serving.state.waiting import KEY_BYTES, SHOWN, key_time
from denband.store.interface import Store

ACCEPTED, DUPLICATE, HELD = Receipt("accepted"), Receipt("duplicate"), Receipt("held")
NOT_STORED = "the store does not have the decision: it was answered with recorded: false"


class Attached(Struct, gc=False):
    receipt: Receipt
    # Where the decision is. Feedback that is held has none yet.
    keys: GroupKeys | None = None
    key: bytes = b""


class Rewarder:
    def __init__(self, store: Store, placements: Placements, heartbeat: Heartbeat, served: Served) -> None:
        self._store, self._placements, self._heartbeat, self._served = store, placements, heartbeat, served

    async def attach(self, decision_id: str, arm: str | None, reward: float, event: str | None = None) -> Attached:
        """Store a reward."""
        try:
            if decision_id.startswith(decision_ids.PREFIX):
                attached = await self._attach_by_issued_id(decision_id, arm, reward, event)
            else:
                attached = await self._attach_by_own_id(decision_id, arm, reward, event)
        except UnavailableError:
            self._heartbeat.note_failure()
            raise
        self._served[attached.receipt.status, attached.keys.placement if attached.keys else b""] += 1
        return attached

    async def show(self, decision_id: str, seen: list[str] | None) -> Receipt:
        """Store that these arms of a decision were seen, or with None that all were."""
        try:
            return await self._show(decision_id, seen)
        except UnavailableError:
            self._heartbeat.note_failure()
            raise

    async def _attach_by_issued_id(
        self, decision_id: str, arm: str | None, reward: float, event: str | None
    ) -> Attached:
        group, key, flags = decision_ids.read(self._placements.salt, decision_id) or await self._reread(decision_id)
        keys = group_keys(group)
        needs_slot = arm is not None or bool(flags & SLATE)
        if event or self._placements.settings(keys.placement).events:
            feedback = Held(0.0, arm, reward, event=event)
            return Attached(await self._add_event(keys, key, feedback, None if needs_slot else 0), keys, key)
        self._check_window(keys, key)
        slot = await self._slot_in_store(keys, key, arm) if needs_slot else 0
        return Attached(await self._add(keys, waiting.feedback_member(key, slot, reward)), keys, key)

    async def _attach_by_own_id(self, decision_id: str, arm: str | None, reward: float, event: str | None) -> Attached:
        feedback = Held(time.time(), arm, reward, event=event)
        found = await self._find_or_hold(decision_id, feedback)
        if isinstance(found, Receipt):
            return Attached(found)
        keys, key = group_keys(found.group), found.key
        claim = found if isinstance(found, Claim) else None
        if event or self._placements.settings(keys.placement).events:
            slot = slot_of(arm, claim.recommendation.arms) if claim else None
            return Attached(await self._add_event(keys, key, feedback, slot, claim), keys, key)
        self._check_window(keys, key)
        if claim is None:
            raise self._too_late(keys)
        member = waiting.feedback_member(key, slot_of(arm, claim.recommendation.arms), reward)
        return Attached(await self._add(keys, member, claim), keys, key)

    async def _add_event(
        self, keys: GroupKeys, key: bytes, feedback: Held, slot: int | None, claim: Claim | None = None
    ) -> Receipt:
        """To the decision if it is waiting, and otherwise by way of the log. `slot` is None if it is not known."""
        declared = await self._declared(keys, feedback.event)
        event, reward = declared.named(feedback.event), feedback.reward or 0.0
        if self._has_ended(key, declared.windows[event]):
            raise self._too_late(keys, f"the window of {event!r} is {declared.windows[event]:g} seconds")
        receipt = await self._add_while_waiting(keys, key, feedback, slot, declared)
        if receipt is None and claim:
            await own_ids.deliver(self._store, claim, urgent=False)
        while receipt is None:
            try:
                is_new = await add_late(self._store, keys, key, feedback.arm, event, reward)
            except (NotFoundError, WindowClosedError) as error:
                self._served["unknown" if isinstance(error, NotFoundError) else "late", keys.placement] += 1
                raise
            if is_new is not None:
                return ACCEPTED if is_new else DUPLICATE
            receipt = await self._add_while_waiting(keys, key, feedback, slot, declared)
        return receipt

    async def _add_while_waiting(
        self, keys: GroupKeys, key: bytes, feedback: Held, slot: int | None, declared: Declared
    ) -> Receipt | None:
        """None if the decision does not wait."""
        if slot is None:
            (found,) = await self._store.read(waiting.get_decision(keys, key))
            if not found:
                return None
            slot = slot_of(feedback.arm, waiting.decode_decision(found[0]).arms)
        event = declared.named(feedback.event)
        member = waiting.feedback_member(key, slot, feedback.reward or 0.0, event)
        transaction = [*waiting.attach_feedback(keys, member), schedule.wake(keys)]
        repeats = [waiting.slot_has_feedback(keys, member)]
        if event == declared.first:
            # It inherits a reward that names no event.
            transaction.insert(0, waiting.require_no_plain_reward(keys, key, slot))
            repeats.append(waiting.has_plain_reward(keys, key, slot))
        if await self._store.run(transaction, durable=True) is None:
            return DUPLICATE if any(await self._store.read(*repeats)) else None
        return ACCEPTED

    async def _declared(self, keys: GroupKeys, event: str | None) -> Declared:
        """An event is refused only by the store's settings, which this worker may not have yet."""
        if event and event not in self._placements.settings(keys.placement).events:
            await self._placements.sync()
        if declared := self._placements.settings(keys.placement).declared:
            return declared
        raise undeclared(event or "", [])

    async def _add(self, keys: GroupKeys, member: bytes, claim: Claim | None = None) -> Receipt:
        transaction = [*waiting.attach_feedback(keys, member), schedule.wake(keys)]
        while await self._store.run(transaction, durable=True) is None:
            if claim:
                # Whoever claimed the id may not have delivered the decision yet.
                await own_ids.deliver(self._store, claim, urgent=False)
                claim = None
            elif await self._is_repeat(keys, member):
                return DUPLICATE
        return ACCEPTED

    async def _show(self, decision_id: str, seen: list[str] | None) -> Receipt:
        if decision_id.startswith(decision_ids.PREFIX):
            claim = None
            group, key, flags = decision_ids.read(self._placements.salt, decision_id) or await self._reread(decision_id)
        else:
            found = await self._find_or_hold(decision_id, Held(time.time(), None, None, seen))
            if isinstance(found, Receipt):
                return found
            if isinstance(found, Pointer):
                raise self._too_late(group_keys(found.group))
            claim, group, key = found, found.group, found.key
            flags = decision_ids.flags_of(waiting.decode_decision(found.member))
        keys = group_keys(group)
        self._check_window(keys, key)
        if seen is None and flags & DEFERRED:
            return await self._add(keys, waiting.feedback_member(key, SHOWN), claim)
        receipt = await self._add_seen(keys, key, seen, claim)
        # A decision that was not deferred counts already. Confirming it only outweighs calls that name some arms.
        return ACCEPTED if seen is None else receipt

    async def _add_seen(self, keys: GroupKeys, key: bytes, seen: list[str] | None, claim: Claim | None) -> Receipt:
        """A repeat is written again, since the first call may have failed before it was durable."""
        while True:
            found, known = await self._store.read(waiting.get_decision(keys, key), waiting.get_feedback_of(keys, key))
            if found:
                arms, rewards = waiting.decode_decision(found[0]).arms, waiting.count_rewards(known)
                members = waiting.seen_members(key, None if seen is None else slots_of(seen, arms))
                if waiting.count_rewarded_slots(known) == len(arms):
                    # Every slot counts. A learner may be settling it, and would leave new feedback behind.
                    return DUPLICATE
                transaction = [*waiting.attach_seen(keys, members, rewards), schedule.wake(keys)]
                if await self._store.run(transaction, durable=True) is not None:
                    return DUPLICATE if set(members) <= set(known) else ACCEPTED
            elif claim:
                await own_ids.deliver(self._store, claim, urgent=False)
                claim = None
            elif await self._is_repeat(keys, waiting.feedback_member(key, SHOWN)):
                return DUPLICATE

    def _check_window(self, keys: GroupKeys, key: bytes) -> None:
        if self._has_ended(key, self._placements.settings(keys.placement).waiting_seconds):
            raise self._too_late(keys)

    def _has_ended(self, key: bytes, seconds: float) -> bool:
        now, made = time.time(), key_time(key)
        # An outage only ever makes a window longer.
        return now > made + seconds and now > self._heartbeat.window(seconds).deadline(made)

    def _too_late(self, keys: GroupKeys, length: str = "") -> WindowClosedError:
        self._served["late", keys.placement] += 1
        settings = self._placements.settings(keys.placement)
        setting = "the shortest window" if settings.events else "reward_window_seconds"
        length = length or f"{setting} is {settings.waiting_seconds:g}"
        return WindowClosedError(f"the decision's window has ended ({length})")

    def _unknown(self, placement: bytes, cause: str) -> NotFoundError:
        self._served["unknown", placement] += 1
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

    async def _find_or_hold(self, decision_id: str, feedback: Held) -> Claim | Pointer | Receipt:
        """The decision that has the id. If there is none yet, the feedback is held for it."""
        if not self._placements.synced:
            # The windows are not known yet.
            await self._placements.sync()
        while True:
            stored, found = await own_ids.find(self._store, decision_id)
            if decision := found.claim or found.pointer:
                return decision
            if found.is_retracted:
                raise self._unknown(b"", "the decision has been retracted")
            await self._check_is_declared_anywhere(feedback.event)
            held = own_ids.held_with(found.held, feedback)
            if held is None:
                if await own_ids.confirm(self._store, decision_id, stored):
                    return DUPLICATE
                continue
            if await own_ids.hold(self._store, decision_id, stored, held, self._placements.longest_window()):
                return HELD

    async def _check_is_declared_anywhere(self, event: str | None) -> None:
        """The placement of feedback that is held is not known yet."""
        if event and event not in self._placements.event_names():
            await self._placements.sync()
            if event not in (names := self._placements.event_names()):
                raise undeclared(event, names)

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
            raise self._unknown(keys.placement, f"{NOT_STORED}, was retracted, or a failover or a restore has lost it")
        return True
