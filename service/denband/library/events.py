"""Events without windows or a clock.

A slot settles with its first report. Its first event is learned when it is reported, as a plain reward is. The others
may come at any time or never, as late events do, and their delays are counted in pages.
"""

from math import inf

from msgspec import structs

from denband.errors import WindowClosedError
from denband.library.decisions import Remembered
from denband.models.events.blend import Weighting
from denband.serving.state.events.declared import Declared
from denband.serving.state.events.logged import EventRewards, Events, Late, Rewards
from denband.serving.state.log import Settled

# A slot's further reports come this long after its first, and so before its silence is learned at the next page.
_AFTERWARDS = 0.5


def weighting(declared: Declared) -> Weighting:
    return Weighting(declared.weights, frozenset([declared.first]))


def reported(
    remembered: Remembered, slot: int, event: str, reward: float, declared: Declared, silence: float | None, pages: int
) -> Settled | None:
    """What a report adds to the log. None if it is a repeat."""
    slots, known = len(remembered.decision.arms), remembered.events.get(slot)
    if slot in remembered.unanswered:
        events = _blank(declared, slots, slot, silence, pages).with_reward(event, slot, reward)
        remembered.events[slot] = events
    elif known and (earlier := known.named(event)):
        if earlier.rewards[slot] is not None:
            return None
        remembered.events[slot] = known = known.with_reward(event, slot, reward)
        now = pages + _AFTERWARDS
        events = structs.replace(known, time=now, late=Late(event, slot, now - known.time))
    elif known is None and event == declared.first:
        # Its reward came before events were declared.
        return None
    else:
        raise WindowClosedError(f"the decision settled with no window open for {event!r}")
    rewards: Rewards = events.prompt_worth() if event == events.each[0].name else [None] * slots
    return Settled(remembered.key, remembered.decision, rewards, events=events)


def _blank(declared: Declared, slots: int, slot: int, silence: float | None, pages: int) -> Events:
    each = [
        EventRewards(name, weight, [None] * slots, None)
        if name == declared.first
        else EventRewards(name, weight, [None] * slots, silence, window=inf)
        for name, weight in declared.weights.items()
    ]
    return Events(each, pages, [other for other in range(slots) if other != slot])
