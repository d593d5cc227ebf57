"""The routes that are not in a page's path, and the description of those that are."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec
from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.convertors import PathConvertor, register_url_convertor

from denband import limits
from denband.answers import Receipt, Recommendation
from denband.api.decoding import decode
from denband.api.openapi import described
from denband.errors import InvalidInputError, NotFoundError, UnavailableError
from denband.evaluation.report import PlacementReport
from denband.features.offer import Candidate
from denband.serving.admin import exporting
from denband.serving.admin.inspecting import GroupList, GroupView
from denband.serving.admin.repairing import Repaired
from denband.serving.decoding import invalid_input
from denband.serving.requests import DEFAULT_NAME, Feedback, History, ItemList, Items, Recommend, Shown
from denband.serving.service import Service
from denband.serving.state.keys import placement_id
from denband.serving.state.placements import Settings


class EscapedText(PathConvertor):
    def convert(self, value: str) -> str:
        return unquote(value)


class Status(msgspec.Struct):
    status: str


class Stored(msgspec.Struct):
    stored: int


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _refuse_unknown_parameters(request: Request) -> None:
    """A misspelt `placement` must not reach the default one."""
    known = {parameter.alias for parameter in request.scope["route"].dependant.query_params}
    for name in request.query_params.keys() - known:
        raise InvalidInputError(name, "is an unknown query parameter")


async def _refuse_mistyped_placement(request: Request) -> None:
    """A stray slash must not make a new placement, or `/placements/home/` would switch off nothing."""
    name = request.path_params.get("name", "")
    escaped = "%2f" in request.scope["path"].lower()
    if "/" in name and not escaped and placement_id(name) not in request.app.state.service.placements.by_id:
        raise NotFoundError(f"there is no such route, and no placement {name!r}; write a slash in a new name as %2F")


register_url_convertor("text", EscapedText())
router = APIRouter(dependencies=[Depends(_refuse_unknown_parameters), Depends(_refuse_mistyped_placement)])
# Probes add parameters of their own.
health = APIRouter()

Serving = Annotated[Service, Depends(_service)]
NameInPath = Annotated[str, Path(min_length=1, max_length=limits.NAME_LENGTH, examples=[DEFAULT_NAME])]
NameInQuery = Annotated[str, Query(min_length=1, max_length=limits.NAME_LENGTH)]
OptionalName = Annotated[str | None, Query(min_length=1, max_length=limits.NAME_LENGTH)]

_LISTS = [{"id": "a", "features": [0.1, 0.9]}, {"id": "b", "features": [0.7, 0.2]}]
_NAMED = [{"id": "boots", "features": {"brand": "alpine", "price": 120}}, {"id": "cap", "features": {"price": 15}}]
_RECOMMEND_EXAMPLES = {
    "Lists of numbers": {"candidates": _LISTS, "decision_id": "example-1"},
    "Named features": {"group": "shop", "candidates": _NAMED, "context": {"device": "phone"}},
    "Shadow": {"candidates": _LISTS, "logged": {"arm": "a", "probability": 0.5}},
}
_FEEDBACK_EXAMPLES = {"A click": {"decision_id": "example-1", "reward": 1}}


def _items_in(body: bytes) -> list[Candidate]:
    """The items may also stand alone, without `{"items": …}` around them."""
    items: Any = decode(body, ItemList)  # type: ignore[arg-type]
    if isinstance(items, dict) and "items" in items:
        items = decode(body, Items).items
    return [Candidate(*item) for item in items.items()] if isinstance(items, dict) else list(items)


def answer(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


# The gate answers these three before they get here.
@router.post("/recommend", tags=["serving"], **described(Recommendation, body=Recommend, examples=_RECOMMEND_EXAMPLES))
async def recommend() -> None:
    """Rank the candidates, and say which to show."""


@router.post(
    "/feedback",
    tags=["serving"],
    **described(Receipt | list[Receipt], body=Feedback | list[Feedback], status=202, examples=_FEEDBACK_EXAMPLES),
)
async def feedback(wait: Annotated[bool, Query(description="Answer once the reward is learned.")] = False) -> None:
    """Report a decision's reward, or a list of them. The first reward stands."""


@router.post(
    "/shown",
    tags=["serving"],
    **described(Receipt, body=Shown, status=202, examples={"Seen": {"decision_id": "example-1"}}),
)
async def shown() -> None:
    """Confirm that a deferred decision was seen."""


@router.get("/groups", tags=["groups"], **described(GroupList))
async def list_groups(
    service: Serving,
    placement: OptionalName = None,
    offset: Annotated[int, Query(ge=0, le=limits.GROUPS)] = 0,
    limit: Annotated[int, Query(ge=1, le=limits.BATCH)] = 1_000,
) -> Response:
    """The groups of one placement or of all, those that have learned most first."""
    return answer(await service.inspector.groups(placement, offset, limit))


@router.post("/groups/{group:text}/repair", tags=["groups"], **described(Repaired))
async def repair_group(service: Serving, group: NameInPath, placement: NameInQuery = DEFAULT_NAME) -> Response:
    """Discard a damaged group's unreadable records, and rebuild it from the rest. A sound group is left as it is."""
    return answer(await service.repair(placement, group))


@router.get("/groups/{group:text}", tags=["groups"], **described(GroupView))
async def get_group(
    service: Serving, group: NameInPath, placement: NameInQuery = DEFAULT_NAME, timeline: bool = False
) -> Response:
    """A group's counts, experts and change points; with `timeline`, also its reward over time."""
    return answer(await service.inspector.group(placement, group, timeline=timeline))


@router.delete("/groups/{group:text}", tags=["groups"], **described(status=204))
async def forget_group(service: Serving, group: NameInPath, placement: NameInQuery = DEFAULT_NAME) -> Response:
    """Forget all that a group has learned, and its waiting decisions."""
    await service.forget(placement, group)
    return Response(status_code=204)


@router.get("/placements", tags=["placements"], **described(dict[str, Settings]))
async def list_placements(service: Serving) -> Response:
    """Every placement's settings, by name."""
    await service.placements.sync()
    return answer({placement.name: placement.settings for placement in service.placements.by_id.values()})


@router.get("/placements/{name:text}/report", tags=["placements"], **described(PlacementReport))
async def get_report(service: Serving, name: NameInPath, groups: bool = True) -> Response:
    """Whether the bandit would do better than the logged ranker: overall and, unless `groups` is false, by group."""
    return answer(await service.inspector.report(await service.inspector.summaries(name), by_group=groups))


@router.put(
    "/placements/{name:text}/items",
    tags=["items"],
    **described(Stored, body=Items, examples={"Two items": {"items": _NAMED}}),
)
async def register_items(service: Serving, name: NameInPath, request: Request) -> Response:
    """Register features by id, replacing any that those ids had. Other items stay."""
    items = _items_in(request.scope["body"])
    await service.catalogue.register(name, items)
    await service.propagated()
    return answer(Stored(len(items)))


@router.get("/placements/{name:text}/items/{item:text}", tags=["items"], **described(Candidate))
async def get_item(service: Serving, name: NameInPath, item: NameInPath) -> Response:
    """An item's registered features."""
    return answer(Candidate(item, await service.catalogue.look_up(name, item)))


@router.delete("/placements/{name:text}/items/{item:text}", tags=["items"], **described(status=204))
async def delete_item(service: Serving, name: NameInPath, item: NameInPath) -> Response:
    """Remove an item's registered features. Its id alone then stands for it."""
    await service.catalogue.remove(name, item)
    await service.propagated()
    return Response(status_code=204)


@router.post(
    "/placements/{name:text}/history",
    tags=["placements"],
    **described(
        Stored,
        body=History,
        status=202,
        examples={"A click": {"decisions": [{"candidates": _LISTS[:1], "rewards": [1]}]}},
    ),
)
async def add_history(service: Serving, name: NameInPath, request: Request) -> Response:
    """Warm-start from past decisions and their rewards. They are learned in order, and stay out of the report."""
    return answer(Stored(await service.historian.add(name, decode(request.scope["body"], History).decisions)), 202)


@router.get("/placements/{name:text}", tags=["placements"], **described(Settings))
async def get_settings(service: Serving, name: NameInPath) -> Response:
    """A placement's settings; the defaults if it has not been used."""
    return answer(await service.settings(name))


@router.patch(
    "/placements/{name:text}",
    tags=["placements"],
    **described(Settings, body=Settings, examples={"A shorter window": {"reward_window_seconds": 300}}),
)
async def change_settings(service: Serving, name: NameInPath, request: Request) -> Response:
    """Change the settings that are named. The others stay."""
    try:
        return answer(await service.configure(name, decode(request.scope["body"], dict[str, Any])))
    except msgspec.ValidationError as error:
        raise invalid_input(error) from None


_LINES = {200: {"description": "One decision a line.", "content": {"application/x-ndjson": {}}}}


@router.get("/export", tags=["placements"], response_class=StreamingResponse, **described(other=_LINES))
async def export(
    service: Serving,
    placement: OptionalName = None,
    group: OptionalName = None,
    since: Annotated[datetime | None, Query(description="Only decisions settled from then on; UTC if no zone.")] = None,
) -> Response:
    """The settled decisions that are still kept, group by group, as `denband replay` reads them."""
    summaries = [each for each in await service.inspector.summaries(placement) if group in (None, each.group)]
    start = since.replace(tzinfo=since.tzinfo or UTC).timestamp() if since else 0
    encoder = msgspec.json.Encoder()

    async def lines() -> AsyncIterator[bytes]:
        for summary in sorted(summaries, key=lambda each: (each.placement, each.group)):
            async for rows in exporting.rows(service.store, service.placements.salt, summary, start):
                yield encoder.encode_lines(rows)

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@health.get("/healthz", tags=["health"], **described(Status))
async def liveness() -> Response:
    """The process answers."""
    return answer(Status("ok"))


@health.get("/readyz", tags=["health"], **described(Status))
async def readiness(service: Serving) -> Response:
    """Ready once the settings have been read. A store that fails later leaves it ready, but `degraded`."""
    if not service.placements.synced:
        raise UnavailableError("the store has not been reached yet")
    return answer(Status("ok" if service.store_reachable else "degraded"))
