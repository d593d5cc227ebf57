"""Which arms had the latest plain lists, so that a change can name arms where a policy knows only rows."""

from collections.abc import Iterable
from zlib import crc32

from msgspec import Struct

from denband.models.explanations import Shift
from denband.models.model import Observation

# A policy remembers fewer rows than this.
MOST_LISTS = 64


class RecentArms(Struct, array_like=True):
    # For each list's checksum, oldest first: when the policy last learned it, and for which arm.
    lists: dict[int, tuple[int, str]] = {}

    def add(self, observations: Iterable[Observation], learned: int) -> None:
        """The policy had learned this many rewards before these."""
        lists = self.lists
        for moment, observation in enumerate(observations, learned + 1):
            if type(observation.features) is bytes:
                checksum = crc32(observation.features)
                if not lists.pop(checksum, None) and len(lists) == MOST_LISTS:
                    del lists[next(iter(lists))]
                lists[checksum] = moment, observation.arm

    def named(self, moved_rows: list[tuple[int, float]]) -> list[Shift]:
        """The shifts of a `ChangePoint`'s rows, largest first. An arm with several rows gets the largest."""
        arms, shifts = dict(self.lists.values()), dict[str, Shift]()
        for moment, shift in moved_rows:
            if (arm := arms.get(moment)) is not None:
                shifts.setdefault(arm, Shift(f"id={arm}", shift, arm))
        return list(shifts.values())
