"""What the caller's existing ranker chose, as a request or a log gives it."""

from typing import Annotated

from msgspec import Meta, Struct

from denband import limits
from denband.errors import InvalidInputError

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


def _place(field: str, arm: str | int, ids: list[str]) -> int:
    try:
        return ids.index(str(arm))
    except ValueError:
        raise InvalidInputError(field, f"{str(arm)!r} is not among the candidates") from None
