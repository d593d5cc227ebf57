"""The routes in a page's path."""

from collections import defaultdict
from collections.abc import Awaitable
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Request
from msgspec import Raw
from msgspec.json import Encoder
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from denband import limits
from denband.answers import Receipt, Recommendation
from denband.api.decoding import decode, decoded
from denband.api.lifecycle import Running
from denband.api.openapi import described
from denband.api.problems import problem_of
from denband.api.responding import send_json
from denband.api.routes.common import LISTS_EXAMPLE, NAMED_EXAMPLE, PLACEMENT_EXAMPLE, Body, Serving
from denband.api.routing import STATUS, Route
from denband.errors import DenbandError, InvalidInputError, UnavailableError
from denband.serving import pacing
from denband.serving.requests import Feedback, Recommend, Shown
from denband.serving.rewards.rewarding import Attached
from denband.serving.service import Service

_REQUESTS: dict[str, dict[str, object]] = {
    "Lists of numbers": {"candidates": LISTS_EXAMPLE, "decision_id": "example-1"},
    "Named features": {"group": "shop", "candidates": NAMED_EXAMPLE, "context": {"device": "phone"}},
    "Shadow": {"candidates": LISTS_EXAMPLE, "logged": {"arm": "a", "probability": 0.5}},
}
_RECOMMEND_EXAMPLES = {name: {"placement": PLACEMENT_EXAMPLE, **request} for name, request in _REQUESTS.items()}
_FEEDBACK_EXAMPLES = {"A click": {"decision_id": "example-1", "reward": 1}}
_WAIT = {
    "name": "wait",
    "in": "query",
    "required": False,
    "description": "Answer once the reward is learned.",
    "schema": {"type": "boolean", "default": False},
}
_TRUTH = {"true": True, "1": True, "false": False, "0": False}
# In microseconds.
_LISTED_REWARD_COST = 3

_encode = Encoder().encode


class ServingRoute(Route):
    """Passes an endpoint its three arguments directly, since solving them as dependencies would triple its cost."""

    async def respond(self, running: Running, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":
            raise HTTPException(405, headers={"allow": "POST"})
        content = _encode(await self.endpoint(running.service, body, scope["query_string"]))
        scope[STATUS] = self.status_code
        await send_json(send, scope[STATUS], content)


async def _query_string(request: Request) -> bytes:
    query: bytes = request.scope["query_string"]
    return query


QueryString = Annotated[bytes, Depends(_query_string)]

router = APIRouter(route_class=ServingRoute, tags=["serving"])


@router.post("/recommend", **described(Recommendation, body=Recommend, examples=_RECOMMEND_EXAMPLES))
async def recommend(service: Serving, body: Body, query: QueryString) -> Recommendation:
    """Rank the candidates, and say which to show."""
    if query:
        _wait_asked(query, allowed=False)
    return await service.decider.recommend(await decoded(body, Recommend), len(body))


@router.post(
    "/feedback",
    **described(
        Receipt | list[Receipt],
        body=Feedback | list[Feedback],
        status=202,
        examples=_FEEDBACK_EXAMPLES,
        parameters=[_WAIT],
    ),
)
async def feedback(service: Serving, body: Body, query: QueryString) -> Receipt | list[Receipt]:
    """Report a decision's reward, or a list of them. The first reward for a slot and event stands."""
    wait = bool(query) and _wait_asked(query, allowed=True)
    if not body.startswith(b"{") and body.lstrip().startswith(b"["):
        return await _feedback_list(service, await decoded(body, list[Raw]), wait)
    attached = await _attach(service, decode(body, Feedback))
    return (await service.confirmer.learned([attached]))[0] if wait else attached.receipt


@router.post("/shown", **described(Receipt, body=Shown, status=202, examples={"Seen": {"decision_id": "example-1"}}))
async def shown(service: Serving, body: Body, query: QueryString) -> Receipt:
    """Confirm that a deferred decision was seen, or say which slots of any decision were."""
    if query:
        _wait_asked(query, allowed=False)
    request = decode(body, Shown)
    return await service.rewarder.show(request.decision_id, request.seen)


_ROUTES = {route.path: route for route in router.routes if isinstance(route, ServingRoute)}


def route_for(scope: Scope) -> ServingRoute | None:
    """The serving route that the router would choose, found by one look-up."""
    if scope.get("method") != "POST":
        return None
    return _ROUTES.get(scope["path"].removeprefix(scope.get("root_path", "")))


def _attach(service: Service, outcome: Feedback) -> Awaitable[Attached]:
    arm = None if outcome.arm is None else str(outcome.arm)
    return service.rewarder.attach(outcome.decision_id, arm, float(outcome.reward), outcome.event)


async def _feedback_list(service: Service, items: list[Raw], wait: bool) -> list[Receipt]:
    """Each item is answered alone, except that a failing store fails the call, so that the caller sends it again."""
    if len(items) > limits.BATCH:
        raise InvalidInputError("body", f"lists {len(items):,} rewards, and the limit is {limits.BATCH:,}")
    attached: dict[int, Attached] = {}
    by_decision: defaultdict[str, list[tuple[int, Feedback]]] = defaultdict(list)

    def sort_out() -> None:
        for index, item in enumerate(items):
            try:
                outcome = decode(item, Feedback)
                by_decision[outcome.decision_id].append((index, outcome))
            except DenbandError as error:
                attached[index] = _rejected(error)

    async def attach_in_turn(of_decision: list[tuple[int, Feedback]]) -> None:
        """So that the first reward for a slot stands."""
        for index, outcome in of_decision:
            try:
                attached[index] = await _attach(service, outcome)
            except UnavailableError:
                raise
            except DenbandError as error:
                attached[index] = _rejected(error)
            await turn.give_way()

    turn = pacing.Turn()
    await pacing.run(len(items) * _LISTED_REWARD_COST, sort_out)
    await pacing.for_each(by_decision.values(), attach_in_turn)
    in_order = [attached[index] for index in range(len(items))]
    return await service.confirmer.learned(in_order) if wait else [each.receipt for each in in_order]


def _rejected(error: DenbandError) -> Attached:
    problem = problem_of(error)
    return Attached(Receipt("rejected", problem.detail, problem.status))


def _wait_asked(query: bytes, *, allowed: bool) -> bool:
    wait = False
    for name, value in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        if name != "wait" or not allowed:
            raise InvalidInputError(name, "is an unknown query parameter; this route reads its fields from the body")
        if value.lower() not in _TRUTH:
            raise InvalidInputError("wait", "must be true or false")
        wait = _TRUTH[value.lower()]
    return wait
