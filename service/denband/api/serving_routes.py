"""The routes in a page's path. The gate calls them directly, since a framework's dispatch would triple their cost."""

import asyncio
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl

from msgspec import Raw
from msgspec.json import Encoder

from denband import limits
from denband.answers import Receipt
from denband.api.decoding import decode
from denband.api.problems import problem_of
from denband.errors import DenbandError, InvalidInputError, UnavailableError
from denband.serving.requests import Feedback, Recommend, Shown
from denband.serving.rewards.rewarding import Attached
from denband.serving.service import Service

# From the service, a body and a query string, to a status and a body.
Handler = Callable[[Service, bytes, bytes], Awaitable[tuple[int, bytes]]]

_encode = Encoder().encode
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


async def recommend(service: Service, body: bytes, query: bytes) -> tuple[int, bytes]:
    if query:
        _wait_asked(query, allowed=False)
    return 200, _encode(await service.decider.recommend(decode(body, Recommend)))


async def feedback(service: Service, body: bytes, query: bytes) -> tuple[int, bytes]:
    wait = bool(query) and _wait_asked(query, allowed=True)
    if not body.startswith(b"{") and body.lstrip().startswith(b"["):
        return 202, _encode(await _feedback_list(service, decode(body, list[Raw]), wait))
    attached = await _attach(service, decode(body, Feedback))
    return 202, _encode((await service.rewarder.learned([attached]))[0] if wait else attached.receipt)


async def shown(service: Service, body: bytes, query: bytes) -> tuple[int, bytes]:
    if query:
        _wait_asked(query, allowed=False)
    return 202, _encode((await service.rewarder.attach(decode(body, Shown).decision_id, None, None)).receipt)


HANDLERS: dict[str, Handler] = {"/recommend": recommend, "/feedback": feedback, "/shown": shown}


def _attach(service: Service, outcome: Feedback) -> Awaitable[Attached]:
    arm = None if outcome.arm is None else str(outcome.arm)
    return service.rewarder.attach(outcome.decision_id, arm, float(outcome.reward))


async def _feedback_list(service: Service, items: list[Raw], wait: bool) -> list[Receipt]:
    """Each item is answered alone, except that a failing store fails the call, so that the caller sends it again."""
    if len(items) > limits.BATCH:
        raise InvalidInputError("body", f"lists {len(items):,} rewards, and the limit is {limits.BATCH:,}")
    latest: dict[str, asyncio.Task[Attached]] = {}

    async def attach(item: Raw) -> Attached:
        try:
            outcome = decode(item, Feedback)
            # Items for one decision take turns, so that the first one stands.
            earlier, latest[outcome.decision_id] = latest.get(outcome.decision_id), asyncio.current_task()  # type: ignore[assignment]
            if earlier:
                await earlier
            return await _attach(service, outcome)
        except UnavailableError:
            raise
        except DenbandError as error:
            problem = problem_of(error)
            return Attached(Receipt("rejected", problem.detail, problem.status))

    attached = await asyncio.gather(*map(attach, items))
    return await service.rewarder.learned(attached) if wait else [each.receipt for each in attached]


def _wait_asked(query: bytes, *, allowed: bool) -> bool:
    wait = False
    for name, value in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        if name != "wait" or not allowed:
            raise InvalidInputError(name, "is an unknown query parameter; this route reads its fields from the body")
        if value.lower() not in _TRUTH:
            raise InvalidInputError("wait", "must be true or false")
        wait = _TRUTH[value.lower()]
    return wait
