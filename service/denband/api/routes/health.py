"""What probes and Prometheus call."""

import msgspec
from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from denband.api.openapi import described
from denband.api.routes.common import (
    Serving,
    answer,
)
from denband.api.routing import RUNNING, Route
from denband.errors import UnavailableError
from denband.serving.warming import is_compiling, raise_if_failed

# Probes add parameters of their own, so unknown ones are not refused.
router = APIRouter(route_class=Route, tags=["health"])


class Status(msgspec.Struct):
    status: str


@router.get("/healthz", **described(Status))
async def liveness() -> Response:
    """The process answers."""
    return answer(Status("ok"))


@router.get("/readyz", **described(Status))
async def readiness(service: Serving) -> Response:
    """Ready once the learner is compiled and the settings are read. If the store fails later, it is `degraded`."""
    raise_if_failed()
    if is_compiling():
        raise UnavailableError("the learner is being compiled; rewards are taken, and learned afterwards")
    if not service.placements.synced:
        raise UnavailableError("the store has not been reached yet")
    return answer(Status("degraded" if service.heartbeat.trouble else "ok"))


@router.get("/metrics", response_class=Response, **described(other={200: {"content": {"text/plain": {}}}}))
async def metrics(request: Request) -> Response:
    """Prometheus text."""
    return Response(await request.scope[RUNNING].scraper.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
