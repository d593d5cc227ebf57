"""What to show for a request that carries another ranker's choice, and what to keep for the report."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Annotated, Literal

from msgspec import Meta, Struct

from denband import limits
from denband.errors import InvalidInputError
from denband.policies.policy import Floats
from denband.selection.ranking import Ranking

# Users fall into this many random buckets, which the comparison of rollout sides treats as its independent units.
BUCKETS = 64

ArmId = Annotated[str, Meta(max_length=limits.NAME_LENGTH)] | int
Probability = Annotated[float, Meta(gt=0, le=1)]


class Logged(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What the existing ranker chose: `arm`, or `arms` for a slate."""

    arm: Annotated[ArmId | None, Meta(description="The id of the candidate that it chose.")] = None
    probability: Annotated[
        Probability | None,
        Meta(description="The chance that it had of choosing `arm`. Without one below 1, nothing can be estimated."),
    ] = None
    arms: Annotated[
        Annotated[list[ArmId], Meta(min_length=1, max_length=limits.SLOTS)] | None,
        Meta(description="The ids in its slate, in slot order."),
    ] = None
    probabilities: Annotated[
        Annotated[list[Probability | None], Meta(min_length=1, max_length=limits.SLOTS)] | None,
        Meta(description="For each of `arms`, the chance that this arm had of filling this slot."),
    ] = None

    @property
    def count(self) -> int:
        """How many slots it filled."""
        return len(self.arms) if self.arms else 1

    def locate(self, ids: list[str]) -> tuple[list[int], list[float | None]]:
        """Each slot's place among the candidates, and its probability."""
        if self.arms is None:
            if self.arm is None:
                raise InvalidInputError("logged", "give `arm`, or `arms` for a slate")
            if self.probabilities is not None:
                raise InvalidInputError("logged.probabilities", "goes with `arms`; with `arm`, give `probability`")
            return [_place("logged.arm", self.arm, ids)], [self.probability]
        if self.arm is not None or self.probability is not None:
            raise InvalidInputError("logged", "give `arm` and `probability`, or `arms` and `probabilities`, not both")
        places = [_place("logged.arms", arm, ids) for arm in self.arms]
        if len(set(places)) < len(places):
            raise InvalidInputError("logged.arms", "an arm fills more than one slot")
        if self.probabilities is None:
            return places, [None] * len(places)
        if len(self.probabilities) != len(places):
            raise InvalidInputError("logged.probabilities", f"has {len(self.probabilities)} for {len(places)} arms")
        return places, self.probabilities


class Slot(Struct, array_like=True, frozen=True, gc=False):
    """One shown arm, as the bandit saw it before any reward."""

    # The chance that the bandit would have shown this arm here.
    target: float
    # The existing ranker's chance, if it drew this arm at random.
    probability: float | None
    # Whether this is the existing ranker's arm. Only exploration shows another.
    logged: bool
    # The predicted reward of the bandit's own choice, and of this arm.
    baseline: float
    predicted: float


class Evidence(Struct, array_like=True, frozen=True, gc=False):
    """What a `Tally` needs to know about a decision, besides its rewards."""

    branch: Literal["logged", "explored", "live"]
    rollout: float
    exploration: float
    bucket: int
    candidates: int
    # The share of slots in which the bandit and the existing ranker chose alike.
    agreement: float
    # Empty when nothing was drawn at random in shadow.
    slots: list[Slot]


class Route(Struct, frozen=True, gc=False):
    shown: list[int]
    # Each shown arm's chance, given the request and its side of the rollout.
    probabilities: list[float | None]
    mode: Literal["shadow", "live"]
    evidence: Evidence


def route(
    logged: Logged,
    ids: list[str],
    ranking: Ranking,
    best: list[int],
    expected: Callable[[int], Floats],
    *,
    rollout: float,
    exploration: float,
    user: int | None,
    rng: Random,
    first_slot: int = 0,
) -> Route:
    """Choose between the logged slate, a random one and the bandit's `best`.

    `expected(slot)` predicts every candidate's reward in a slot, and `user` is a 64-bit hash. Some logs
    hold one slot of a slate in each row; `logged` and `best` then begin at `first_slot`.
    """
    theirs, probabilities = logged.locate(ids)
    count, candidates = len(theirs), len(ids)
    if len(best) != count:
        raise InvalidInputError("count", f"asks for {len(best)} slots, but `logged` fills {count}")
    agreement = _agreement(best, theirs)

    # The high bits fix a user's place in the queue for the rollout; the low bits, independently, the bucket.
    unit = rng.getrandbits(64) if user is None else user % 2**64
    bucket = unit % BUCKETS
    if unit < rollout * 2**64:
        shown = ranking.explore(best, rng)
        evidence = Evidence("live", rollout, exploration, bucket, candidates, agreement, [])
        probabilities = [ranking.probability(arm, slot) for slot, arm in enumerate(shown, first_slot)]
        return Route(shown, probabilities, "live", evidence)

    explored = exploration > 0 and rng.random() < exploration
    shown = rng.sample(range(candidates), count) if explored else theirs
    drawn = [None if explored or probability == 1 else probability for probability in probabilities]
    slots = []
    if exploration or any(drawn):
        for place, arm in enumerate(shown):
            slot = first_slot + place
            values = expected(slot)
            target, baseline = ranking.probability(arm, slot), ranking.expectation(values, slot)
            slots.append(Slot(target, drawn[place], arm == theirs[place], baseline, float(values[arm])))
    if exploration:
        probabilities = [chance_under_exploration(slot.logged, exploration, candidates) for slot in slots]
    evidence = Evidence(
        "explored" if explored else "logged", rollout, exploration, bucket, candidates, agreement, slots
    )
    return Route(shown, probabilities, "shadow", evidence)


def chance_under_exploration(logged: bool, exploration: float, candidates: int) -> float:
    """An arm's chance of being shown, once the existing ranker has chosen. It holds however that ranker chooses."""
    return (1 - exploration) * logged + exploration / candidates


def _agreement(ours: Sequence[int], theirs: Sequence[int]) -> float:
    return 1.0 if ours == theirs else sum(map(int.__eq__, ours, theirs)) / len(theirs)


def _place(field: str, arm: str | int, ids: list[str]) -> int:
    try:
        return ids.index(str(arm))
    except ValueError:
        raise InvalidInputError(field, f"{str(arm)!r} is not among the candidates") from None
