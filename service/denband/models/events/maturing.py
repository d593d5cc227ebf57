"""Turns an event that may come hours late into a stream that any model can learn without bias.

An event is learned when it comes. The silences of the slots that might have had it are learned after delays drawn
from the same distribution as the events' own. At every moment an arm has thus been charged with just the silences
that go with the events that could have reached it, however new it is, and whenever it was shown. This is the
discounted count of Vernade, Cappé and Perchet (2017), laid out in time.
"""

from collections.abc import Iterator
from math import inf, isinf
from typing import Self

import numpy as np
from msgspec import Struct, msgpack

from denband.models.events.delays import Delays
from denband.models.events.observations import EventObservation, Outcome
from denband.models.events.pending import STRATA, Cohort, Pending
from denband.models.model import Observation
from denband.policies.policy import State

# In slots. Delays are also reviewed at each event.
REVIEW_EVERY = 64
# The most silences that are learned along with one slot, and with one late event.
MOST_FOR_A_SLOT, MOST_FOR_AN_EVENT = 8, 512
# Events are sent in batches if this many were expected in a pause, or this many end it with no slot between them.
IMPROBABLE_PAUSE, SMALLEST_BATCH = 10.0, 3
# Silences then wait this many times as long for the next batch, and each event brings this many times its share.
PATIENCE, CATCHING_UP = 1.25, 1.1
PAUSES_REMEMBERED = 4
# What is assumed of a new arm is worth about this many events, or until one has come this many slots.
PRIOR_EVENTS, PRIOR_SLOTS = 0.25, 50
ARMS_KEPT = 2_048
# Without a window, delays are known once this many have been seen, and slots are this many times as old as they are.
FEWEST_DELAYS, AGE_TO_DELAY = 30, 4

_SHARES = (np.arange(STRATA) + 0.5) / STRATA
_ARM_BYTES = 150
_OVERHEAD_BYTES = 30_000


class Arm(Struct, array_like=True, gc=False):
    # Slots.
    learned: int = 0
    pending: int = 0
    # Events whose slots had already been learned as silent. Each cancels a later silence.
    owed: int = 0


class Unripe(Struct, array_like=True):
    """Each arm's slots that are still to be learned. They will resolve part of its doubt, with no more pages spent."""

    arms: dict[str, Arm] = {}
    # That a slot has the event, and how many slots that rests on.
    chance: float = 0.0
    slots: int = 0

    def doubt_left(self, arm: str) -> float:
        """The share of the arm's variance that will be left by then."""
        counts = self.arms.get(arm)
        if counts is None or counts.pending <= 0:
            return 1.0
        known = (PRIOR_EVENTS / self.chance if self.chance else PRIOR_SLOTS) + counts.learned
        return known / (known + counts.pending)

    def copy(self) -> "Unripe":
        pending = {arm: Arm(each.learned, each.pending) for arm, each in self.arms.items() if each.pending > 0}
        return Unripe(pending, self.chance, self.slots)


class _Clock(Struct, array_like=True):
    began: float = inf
    now: float = -inf
    window: float = 0.0
    silence: float = 0.0
    longest_delay: float = inf
    # When the last event came, and how many have been expected since.
    last_event: float = 0.0
    expected: float = 0.0
    # The last improbable pause's length and end, and the silences that events have brought with them since.
    pause: float = 0.0
    pause_end: float = 0.0
    brought: float = 0.0
    # The events since a slot last settled, and the pause before the first of them.
    run: int = 0
    before_run: float = 0.0

    def note_event(self) -> None:
        """Find out whether events are sent in batches, and how long the pause between those is."""
        pause = min(self.now - max(self.last_event, self.began), self.window)
        if not self.run:
            self.before_run = pause
        self.run += 1
        if self.now > self.pause_end + PAUSES_REMEMBERED * self.pause:
            self.pause = 0.0
        if self.expected >= IMPROBABLE_PAUSE:
            self.pause, self.pause_end = pause, self.now
        elif self.run == SMALLEST_BATCH and self.before_run > self.pause / 2:
            self.pause, self.pause_end = max(self.before_run, self.pause), self.now
        self.last_event, self.expected = self.now, 0.0


class Maturing:
    def __init__(self) -> None:
        self.unripe = Unripe()
        self._clock, self._delays, self._pending = _Clock(), Delays(), Pending()

    @property
    def nbytes(self) -> int:
        return _OVERHEAD_BYTES + self._pending.nbytes + _ARM_BYTES * len(self.unripe.arms)

    @property
    def is_steady(self) -> bool:
        """Whether every delay has had time to show. Until then the rate of events may seem to rise."""
        clock = self._clock
        age = clock.now - clock.began
        if isinf(clock.window):
            return self._delays.events >= FEWEST_DELAYS and age >= AGE_TO_DELAY * clock.longest_delay
        return age >= clock.window

    def settle(self, seen: EventObservation, outcome: Outcome, silence: float) -> list[Observation]:
        """What there is to learn now that a slot has settled, with its window for this event still open."""
        clock = self._clock
        clock.now = max(clock.now, seen.time)
        clock.began, clock.window, clock.silence = min(clock.began, seen.time), outcome.window, silence
        clock.run = 0
        self._delays.add_slot(clock.now)
        if outcome.reward is not None and outcome.reward != silence:
            return self._event(seen, outcome.reward, 0.0)
        if self._delays.slots % REVIEW_EVERY == 1:
            self._review()
        self._arm(seen.arm).pending += 1
        self._pending.add(Cohort(clock.now, seen.key, seen.arm, seen.features, seen.context, seen.slot, seen.group))
        return list(self._silences(clock.now - PATIENCE * clock.pause, MOST_FOR_A_SLOT))

    def arrive(self, seen: EventObservation, reward: float, delay: float) -> list[Observation]:
        """What there is to learn now that an event has come late."""
        clock = self._clock
        # The log that a new model learns may begin after the event's slot.
        if reward == clock.silence or seen.time - delay < clock.began - 1e-3:
            return []
        clock.now = max(clock.now, seen.time)
        arm = self._arm(seen.arm)
        if self._pending.cancel(seen.key, seen.slot):
            arm.pending -= 1
        else:
            arm.owed += 1
        return self._event(seen, reward, delay)

    def drop_contexts(self, before: bytes) -> None:
        self._pending.drop_contexts(before)

    def state(self) -> State:
        rest = msgpack.encode((self._clock, self.unripe))
        return {"delays": self._delays.state(), "pending": self._pending.encoded(), "rest": rest}

    @classmethod
    def from_state(cls, state: State) -> Self:
        maturing = cls()
        maturing._delays, maturing._pending = Delays.from_state(state["delays"]), Pending.decoded(state["pending"])
        maturing._clock, maturing.unripe = msgpack.decode(state["rest"], type=tuple[_Clock, Unripe])
        return maturing

    def _event(self, seen: EventObservation, reward: float, delay: float) -> list[Observation]:
        """The event, after the silences that go with it. A batch of events learned in a row would say nothing."""
        clock = self._clock
        self._delays.add_event(delay)
        self._review()
        clock.note_event()
        clock.brought = clock.brought % 1 + CATCHING_UP * (1 / self._delays.chance - 1)
        most = min(int(clock.brought), MOST_FOR_AN_EVENT)
        self._arm(seen.arm).learned += 1
        return [*self._silences(clock.now, most), seen.earning(reward)]

    def _review(self) -> None:
        clock, delays = self._clock, self._delays
        clock.expected += delays.review(clock.now)
        # Until an event has come, silences say nothing of any arm, and wait for their windows to end.
        quantiles = delays.quantiles(_SHARES) if delays.events else [clock.window] * STRATA
        self._pending.set_delays(quantiles)
        clock.longest_delay, self.unripe.chance, self.unripe.slots = quantiles[-1], delays.chance, delays.slots

    def _silences(self, due_by: float, most: int) -> Iterator[Observation]:
        for _ in range(most):
            cohort = self._pending.take(due_by)
            if cohort is None:
                return
            arm = self._arm(cohort.arm)
            arm.pending = max(arm.pending - 1, 0)
            if arm.owed:
                arm.owed -= 1
            else:
                arm.learned += 1
                yield cohort.earning(self._clock.silence)

    def _arm(self, name: str) -> Arm:
        """The arm that was dealt with last is last."""
        arms = self.unripe.arms
        arm = arms[name] = arms.pop(name) if name in arms else Arm()
        if len(arms) > ARMS_KEPT:
            del arms[next(iter(arms))]
        return arm
