"""What callers send. These structs both decode requests and describe them in the OpenAPI document."""

from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from denband import limits
from denband.errors import InvalidInputError, NotFoundError
from denband.features.offer import Candidate
from denband.selection.logged import ArmId, Logged

DEFAULT_NAME = "default"

Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_LENGTH)]
EventName = Annotated[str, Meta(min_length=1, max_length=limits.EVENT_NAME_LENGTH)]
Reward = Annotated[float, Meta(ge=-limits.MAGNITUDE, le=limits.MAGNITUDE)]
Candidates = Annotated[list[Candidate | str | int], Meta(min_length=1, max_length=limits.CANDIDATES)]
Context = Annotated[
    dict[str, Any] | list[dict[str, Any]],
    Meta(description="The user or the moment. It can change the winner. A list of objects is merged into one."),
]
Pinned = Annotated[
    dict[str, ArmId],
    Meta(
        max_length=limits.SLOTS,
        description="For a slot, counted from 1, the id of the candidate that fills it.",
        examples=[{"2": "sponsor"}],
    ),
]
Distinct = Annotated[
    Name,
    Meta(
        description="A feature, by its name or dotted path. No two arms share its value, while enough are on offer.",
        examples=["brand"],
    ),
]


class Recommend(Struct, forbid_unknown_fields=True, gc=False):
    candidates: Candidates
    placement: Annotated[Name, Meta(description="A spot in the product, with its own settings.")] = DEFAULT_NAME
    group: Annotated[Name, Meta(description="The users who share one ensemble.")] = DEFAULT_NAME
    context: Context | None = None
    count: (
        Annotated[int, Meta(ge=1, le=limits.SLOTS, description="Slots to fill: by default 1, or as many as `logged`.")]
        | None
    ) = None
    decision_id: Annotated[Name, Meta(description="Your own id. A repeat gets the first answer.")] | None = None
    deferred: Annotated[bool, Meta(description="Count the decision only once /shown or a reward confirms it.")] = False
    logged: Logged | None = None
    user: Annotated[Name, Meta(description="Keeps a user on one side of a rollout. Never stored.")] | int | None = None
    explain: Annotated[bool, Meta(description="Add each ranked arm's experts, audits and features.")] = False
    pinned: Pinned | None = None
    distinct: Distinct | None = None

    @property
    def slots(self) -> int:
        return self.count or (self.logged.count if self.logged else 1)


class Feedback(Struct, forbid_unknown_fields=True, gc=False):
    decision_id: Name
    reward: Reward | bool
    arm: Annotated[Name, Meta(description="Needed when the decision filled several slots.")] | int | None = None
    event: Annotated[EventName, Meta(description="One of the placement's `events`.")] | None = None


class Shown(Struct, forbid_unknown_fields=True):
    decision_id: Name
    arms: Annotated[
        Annotated[list[ArmId], Meta(max_length=limits.SLOTS)] | None,
        Meta(description="Only these arms' slots were seen, and the rest teach nothing. A later call adds to them."),
    ] = None

    @property
    def seen(self) -> list[str] | None:
        return None if self.arms is None else list(map(str, self.arms))


# Features by id, or a list of candidates.
ItemList = (
    Annotated[list[Candidate], Meta(max_length=limits.BATCH)] | Annotated[dict[str, Raw], Meta(max_length=limits.BATCH)]
)


class Items(Struct, forbid_unknown_fields=True):
    items: ItemList


_PastTime = Annotated[datetime, Meta(description="When it was made; UTC if no zone. Left out or later: now.")]
_BatchId = Annotated[Name, Meta(description="Names a batch, which may come again with more at its end.")]


class PastDecision(Struct, forbid_unknown_fields=True):
    candidates: Annotated[
        list[Candidate | str | int], Meta(min_length=1, max_length=limits.SLOTS, description="The arms shown, by slot.")
    ]
    rewards: list[Reward | None] | None = None
    group: Name = DEFAULT_NAME
    context: Context | None = None
    time: _PastTime | None = None

    events: Annotated[
        Annotated[dict[EventName, list[Reward | None]], Meta(max_length=limits.EVENTS)] | None,
        Meta(description="Each event's rewards. Where the placement has events, they take the place of `rewards`."),
    ] = None

    def __post_init__(self) -> None:
        """Python code that msgspec calls lets other threads run, while a long history is decoded."""


class History(Struct, forbid_unknown_fields=True):
    decisions: Annotated[list[PastDecision], Meta(max_length=limits.BATCH)]
    batch_id: _BatchId | None = None


def seconds_of(given: datetime | None, default: float = 0.0) -> float:
    """A caller's time, which is in UTC if it has no zone."""
    return given.replace(tzinfo=given.tzinfo or UTC).timestamp() if given else default


def no_group(placement: str, group: str) -> NotFoundError:
    return NotFoundError(f"placement {placement!r} has no group {group!r}")


def check_list_length(learned: int | None, offered: int | None) -> None:
    """A group learns from plain lists of one length."""
    if learned is not None and offered not in (None, learned):
        raise InvalidInputError(
            "candidates[].features",
            f"has {offered} numbers, but this group has learned from lists of {learned}. To start anew, use"
            " another placement or group, or forget this one with DELETE /groups/{group}",
        )


def slot_of(arm: str | None, arms: list[str]) -> int:
    """The slot that a reward is for."""
    if arm is None and len(arms) > 1:
        raise InvalidInputError("arm", f"is needed, because the decision filled {len(arms)} slots")
    return 0 if arm is None else _slot("arm", arm, arms)


def slots_of(seen: list[str], arms: list[str]) -> set[int]:
    """The slots that /shown names."""
    return {_slot("arms", arm, arms) for arm in seen}


def _slot(field: str, arm: str, arms: list[str]) -> int:
    if arm not in arms:
        raise InvalidInputError(field, f"{arm!r} was not shown in this decision")
    return arms.index(arm)
