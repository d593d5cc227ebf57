"""What goes into a pool's log, and how a budget is shared among groups."""

from collections import Counter
from collections.abc import Iterable, Iterator
from operator import itemgetter

from denband.features.stored import stored_size
from denband.serving.pacing import JSON_BYTE_COST, chunks_within
from denband.serving.state.log import ENTRY_DECISIONS, Settled
from denband.serving.state.waiting import Decision, key_time
from denband.serving.train.learning import observations_of

# In microseconds of learning, as `cost_of` estimates them. A new pool starts with this much.
SEED_COST = 1_000_000.0
# A decision that takes more, as it is stored, is left out.
LARGEST_BYTES = 2**18

_SLOT_BYTES = 50
# In microseconds. With a group in its context, a plain list is learned by the policy and by the sparse learner.
_LIST_COST = 120


def for_pool(settled: Settled, group: str) -> Settled:
    """Only what learning and retracting need, under the group's name."""
    decision = settled.decision
    bare = Decision(decision.arms, decision.features, decision.context, [], "", past_time=decision.past_time)
    return Settled(settled.key, bare, settled.rewards, group, events=settled.events)


def is_shared(settled: Settled) -> bool:
    """A group that has left the pool passes on only the few pages about which it asked the pool."""
    return settled.decision.pooled != [] and size_of(settled) <= LARGEST_BYTES


def size_of(settled: Settled) -> int:
    decision = settled.decision
    features = sum(map(stored_size, decision.features))
    return decision.piece_bytes or _SLOT_BYTES * len(decision.arms) + features + stored_size(decision.context)


def cost_of(settled: Settled) -> float:
    """About how many microseconds a pool takes to learn it. Of a stub, only the size is known."""
    reading = size_of(settled) * JSON_BYTE_COST
    if settled.decision.piece_bytes:
        # Most of it may be the context, which is learned again with each reward.
        return reading * (len(settled.rewards) - settled.rewards.count(None))
    models = len(settled.events.each) if settled.events else 1
    observed = observations_of(settled, events=True)
    return reading + models * sum(each.cost + _LIST_COST * isinstance(each.features, bytes) for each in observed)


def within(budget: float, ranked: Iterable[tuple[float, Settled]]) -> tuple[list[Settled], float]:
    """Those of the lowest rank, until the budget is spent, in the order they became known; and their cost."""
    taken, spent = [], 0.0
    for _, settled in sorted(ranked, key=itemgetter(0)):
        if spent >= budget:
            break
        taken.append(settled)
        spent += cost_of(settled)
    return sorted(taken, key=_known_at), spent


def _known_at(settled: Settled) -> tuple[float, bytes]:
    return settled.events.time if settled.events else key_time(settled.key), settled.key


def in_parts(outcomes: list[Settled]) -> Iterator[list[Settled]]:
    """Each fits one transaction."""
    return chunks_within(outcomes, size_of, LARGEST_BYTES, ENTRY_DECISIONS)


def seed(logs: dict[str, list[Settled]]) -> list[Settled]:
    """What a new pool learns, given each group's latest outcomes: as many of each group's as of any other's."""
    ranked = ((rank, for_pool(settled, group)) for group, kept in logs.items() for rank, settled in _ranked(kept))
    chosen = within(SEED_COST, ranked)[0]
    # A late event without its decision would be learned without the silences that go with it.
    decisions = {settled.key for settled in chosen if not settled.is_late}
    return [settled for settled in chosen if settled.key in decisions]


def _ranked(kept: list[Settled]) -> list[tuple[int, Settled]]:
    """The latest come first, by turns with the latest of each arm. A late event ranks with its decision.

    The latest alone are nearly all of the best arms, and a pool that knew only those would try the others anew.
    """
    shared = list(filter(is_shared, reversed(kept)))
    by_age = [each for each in shared if not each.is_late]
    shown: Counter[str] = Counter()
    by_arm = []
    for age, settled in enumerate(by_age):
        shown[settled.decision.arms[0]] += 1
        by_arm.append((shown[settled.decision.arms[0]], age))
    ranks = {by_age[age].key: min(age, place) for place, (_, age) in enumerate(sorted(by_arm))}
    return [(ranks[each.key], each) for each in shared if each.key in ranks]
