"""Each call as data: what to send, how to read the answer, and what to do without one."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from os import urandom
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec

from denband.answers import Receipt, Recommendation
from denband.client.fallback import FALLBACK_ID, fallback

T = TypeVar("T")
Json = dict[str, Any]
Candidate = Mapping[str, Any] | str | int


class Call(msgspec.Struct, Generic[T], frozen=True):
    method: str
    path: str
    answer: type[T]
    body: object = None
    query: Mapping[str, Any] = {}
    repeatable: bool = True
    # With one, a page is waiting: the short timeout applies, and this makes the answer once it has passed.
    fallback: Callable[[], T] | None = None
    # With one, there is nothing to send.
    foregone: T | None = None
    # Giving up on it loses a reward, so its tries are spread over the time that a restart takes.
    is_feedback: bool = False

    def content(self) -> bytes:
        """The body as JSON."""
        encoded = msgspec.json.encode(self.body, enc_hook=_plain)
        # msgspec writes NaN as null, which means absent. The slower encoder keeps it, so that the service refuses it.
        return json.dumps(self.body, default=_plain).encode() if b"null" in encoded else encoded


def recommend(
    candidates: Sequence[Candidate],
    *,
    group: str | None = None,
    placement: str | None = None,
    context: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    count: int | None = None,
    decision_id: str | None = None,
    deferred: bool = False,
    logged: Mapping[str, Any] | None = None,
    user: str | int | None = None,
    explain: bool = False,
    pinned: Mapping[Any, str | int] | None = None,
    distinct: str | None = None,
) -> Call[Recommendation]:
    """Ask what to show. If the service does not answer in time, that is the logged arm or the first candidate.

    `pinned` gives a slot, counted from 1, its arm. No two arms share a value of the feature `distinct`.
    """
    fields = {
        "candidates": candidates,
        "group": group,
        "placement": placement,
        "context": context,
        "count": count,
        # With an id, a second try cannot make a second decision.
        "decision_id": urandom(16).hex() if decision_id is None else decision_id,
        "deferred": deferred or None,
        "logged": logged,
        "user": user,
        "explain": explain or None,
        "pinned": {str(slot): arm for slot, arm in pinned.items()} if isinstance(pinned, Mapping) else pinned,
        "distinct": distinct,
    }
    body = _without_none(fields)
    return Call(
        "POST",
        "/recommend",
        Recommendation,
        body,
        fallback=partial(fallback, body) if logged or len(candidates) else None,
    )


def feedback(
    decision_id: str, reward: float, *, arm: str | int | None = None, event: str | None = None, wait: bool = False
) -> Call[Receipt]:
    """Report a reward. With `wait`, return once it is learned, or with the reason why it is not."""
    body = {"decision_id": decision_id, "reward": reward} | _without_none({"arm": arm, "event": event})
    return Call("POST", "/feedback", Receipt, body, _waiting(wait), foregone=_ignored(decision_id), is_feedback=True)


def feedback_many(outcomes: Sequence[Mapping[str, Any]], *, wait: bool = False) -> Call[list[Receipt]]:
    """Report several rewards, each with the fields of `feedback`. Each gets its own receipt."""
    return Call("POST", "/feedback", list[Receipt], outcomes, _waiting(wait), is_feedback=True)


def shown(decision_id: str, arms: Sequence[str | int] | None = None) -> Call[Receipt]:
    """Confirm that a deferred decision was seen. With `arms`, only those were, and a later call adds to them."""
    body = _without_none({"decision_id": decision_id, "arms": arms})
    return Call("POST", "/shown", Receipt, body, foregone=_ignored(decision_id), is_feedback=True)


def groups(
    placement: str | None = None,
    *,
    q: str | None = None,
    order: str | None = None,
    offset: int = 0,
    limit: int = 1_000,
) -> Call[Json]:
    """A page of `groups`, and their `total`. `q` is any part of a name, and `order` may be "changed" or "name"."""
    query = {"placement": placement, "q": q, "order": order, "offset": offset, "limit": limit}
    return Call("GET", "/groups", Json, query=_without_none(query))


def changes(placement: str | None = None, *, since: datetime | str | None = None, limit: int = 100) -> Call[Json]:
    """The latest `changes` of all groups, newest first: change points and level shifts."""
    query = {"placement": placement, "since": _time(since), "limit": limit}
    return Call("GET", "/changes", Json, query=_without_none(query))


def group(name: str = "default", placement: str = "default") -> Call[Json]:
    """A group's counts, experts and change points."""
    return Call("GET", _path("groups", name), Json, query={"placement": placement})


def forget(name: str, placement: str = "default") -> Call[None]:
    """Forget all that a group has learned."""
    return Call("DELETE", _path("groups", name), type(None), query={"placement": placement}, repeatable=False)


def placements() -> Call[Json]:
    """Every placement's settings, by name."""
    return Call("GET", "/placements", Json)


def settings(placement: str = "default") -> Call[Json]:
    """A placement's settings."""
    return Call("GET", _path("placements", placement), Json)


def configure(placement: str = "default", **changes: Any) -> Call[Json]:
    """Change some of a placement's settings, and return them all."""
    return Call("PATCH", _path("placements", placement), Json, changes)


def forget_placement(placement: str) -> Call[None]:
    """Forget a placement and all that it holds."""
    return Call("DELETE", _path("placements", placement), type(None), repeatable=False)


def register_items(placement: str, items: Mapping[Any, Any]) -> Call[Json]:
    """Register features by id, so that requests can send ids alone."""
    body = {"items": [{"id": item_id, "features": features} for item_id, features in items.items()]}
    return Call("PUT", _path("placements", placement, "items"), Json, body)


def delete_item(placement: str, item_id: str | int) -> Call[None]:
    """Remove an item's registered features."""
    return Call("DELETE", _path("placements", placement, "items", str(item_id)), type(None), repeatable=False)


def report(placement: str = "default", *, groups: bool = True) -> Call[Json]:
    """Whether the bandit would do better than the logged ranker. With many groups, `groups=False` is quicker."""
    return Call("GET", _path("placements", placement, "report"), Json, query={"groups": groups})


def arms(placement: str = "default", group: str | None = None) -> Call[Json]:
    """Who wins, for whom and why: in a placement, or in one of its groups."""
    return Call("GET", _path("placements", placement, "arms"), Json, query=_without_none({"group": group}))


def overview(placement: str = "default") -> Call[Json]:
    """A placement's totals, health and verdict."""
    return Call("GET", _path("placements", placement, "overview"), Json)


def add_history(placement: str, decisions: Sequence[object], *, batch_id: str | None = None) -> Call[Json]:
    """Warm-start from past decisions. Equal calls are learned once, unless their `batch_id`s differ."""
    body = {"decisions": decisions, "batch_id": batch_id}
    return Call("POST", _path("placements", placement, "history"), Json, _without_none(body))


def retract(
    placement: str = "default",
    *,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    groups: Sequence[str] | None = None,
    arms: Sequence[str | int] | None = None,
    decision_ids: Sequence[str] | None = None,
    dry_run: bool = False,
    partial: bool = False,
    wait_seconds: float | None = None,
) -> Call[Json]:
    """Undo the decisions that meet every filter. If the answer's `status` is not final, follow it with `retraction`."""
    body = {
        "since": _time(since),
        "until": _time(until),
        "groups": groups,
        "arms": arms,
        "decision_ids": decision_ids,
        "dry_run": dry_run,
        "partial": partial,
    }
    query = _without_none({"wait_seconds": wait_seconds})
    return Call("POST", _path("placements", placement, "retract"), Json, _without_none(body), query)


def retraction(placement: str, retraction_id: str) -> Call[Json]:
    """How far a retraction has come, or how it ended."""
    return Call("GET", _path("placements", placement, "retractions", retraction_id), Json)


def export_query(placement: str | None, group: str | None, since: datetime | None, until: datetime | None) -> Json:
    """An export is streamed, so it is no `Call`."""
    return _without_none({"placement": placement, "group": group, "since": _time(since), "until": _time(until)})


def _time(moment: datetime | str | None) -> str | None:
    return moment.isoformat() if isinstance(moment, datetime) else moment


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{type(value).__name__} cannot be sent as JSON")
    return value.tolist()


def _path(*parts: str) -> str:
    # Dots are escaped too, or the name ".." would be taken for a step up.
    return "".join("/" + quote(part, safe="").replace(".", "%2E") for part in parts)


def _without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _waiting(wait: bool) -> Json:
    return {"wait": True} if wait else {}


def _ignored(decision_id: str) -> Receipt | None:
    return Receipt("ignored", "the answer was the client's fallback") if decision_id == FALLBACK_ID else None
