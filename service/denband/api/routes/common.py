"""The router, parameters and answers that the routes share."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, Path, Query, Request, Response

from denband import limits
from denband.api.routing import BODY, RUNNING, Route, escaped_path
from denband.errors import InvalidInputError, NotFoundError
from denband.serving import pacing
from denband.serving.requests import DEFAULT_NAME
from denband.serving.service import Service
from denband.serving.state.keys import placement_id

# The examples keep to a placement of their own, so that pressing one harms nothing.
PLACEMENT_EXAMPLE = "example"
LISTS_EXAMPLE = [{"id": "a", "features": [0.1, 0.9]}, {"id": "b", "features": [0.7, 0.2]}]
NAMED_EXAMPLE = [
    {"id": "boots", "features": {"brand": "alpine", "price": 120}},
    {"id": "cap", "features": {"price": 15}},
]
# In microseconds, for a group or its report.
_ENCODING_COST = 10

_encode = msgspec.json.Encoder().encode


class Stored(msgspec.Struct):
    stored: int


async def _service(request: Request) -> Service:
    service: Service = request.scope[RUNNING].service
    return service


async def _body(request: Request) -> bytes:
    body: bytes = request.scope[BODY]
    return body


Serving = Annotated[Service, Depends(_service)]
Body = Annotated[bytes, Depends(_body)]


def _name(place: Callable[..., Any], example: str) -> Any:
    """Swagger UI prefers a parameter's default to any other kind of example."""
    return place(min_length=1, max_length=limits.NAME_LENGTH, json_schema_extra={"example": example})


NameInPath = Annotated[str, _name(Path, PLACEMENT_EXAMPLE)]
NameInQuery = Annotated[str, _name(Query, PLACEMENT_EXAMPLE)]
GroupInPath = Annotated[str, _name(Path, DEFAULT_NAME)]
ItemInPath = Annotated[str, _name(Path, "boots")]
OptionalName = Annotated[str | None, Query(min_length=1, max_length=limits.NAME_LENGTH)]


def resource_router(tag: str) -> APIRouter:
    checks = [Depends(_refuse_unknown_parameters), Depends(_refuse_mistyped_placement)]
    return APIRouter(route_class=Route, tags=[tag], dependencies=checks)


def answer(value: object, status: int = 200) -> Response:
    return Response(_encode(value), status, media_type="application/json")


async def each_encoded(values: Sequence[object]) -> list[msgspec.Raw]:
    """For the long part of an answer. Encoding all of it in one call would keep the interpreter from pages."""
    return await pacing.run(len(values) * _ENCODING_COST, lambda: [msgspec.Raw(_encode(each)) for each in values])


async def _refuse_unknown_parameters(request: Request) -> None:
    """A misspelt `placement` must not reach the default one, nor a second `group` hide the first."""
    known = {parameter.alias for parameter in request.scope["route"].dependant.query_params}
    for name in request.query_params:
        if name not in known:
            raise InvalidInputError(name, "is an unknown query parameter")
        if len(set(request.query_params.getlist(name))) > 1:
            raise InvalidInputError(name, "is given more than once, and takes one value")


async def _refuse_mistyped_placement(request: Request, service: Serving) -> None:
    """A stray slash must not make a new placement, or `/placements/home/` would switch off nothing."""
    name = request.path_params.get("name", "")
    if "/" not in name or "%2F" in escaped_path(request.scope):
        return
    if placement_id(name) not in service.placements.by_id:
        raise NotFoundError(f"there is no such route, and no placement {name!r}; write a slash in a new name as %2F")
