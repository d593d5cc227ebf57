"""The application factory."""

import gc
import logging
import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing
from functools import cache, partial
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from msgspec.json import encode
from starlette.exceptions import HTTPException
from threadpoolctl import threadpool_limits

from denband.api import openapi, problems, routes, status
from denband.api.access import Access
from denband.api.config import CONFIG_VARIABLE, Config
from denband.api.gate import Gate
from denband.api.metrics import scrape
from denband.api.metrics.traffic import Traffic
from denband.api.problems import RefusedError
from denband.errors import DenbandError, InvalidInputError
from denband.serving.service import Service
from denband.serving.warming import warm_up
from denband.store.opening import open_store


def create_app(config: Config) -> Gate:
    traffic = Traffic(config.metrics_dir)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with aclosing(open_store(config.redis_url, config.data_dir, config.store_patience_ms / 1000)) as store:
            service = gate.service = app.state.service = Service(store)
            async with service.running(), traffic.counting(service):
                with closing(scrape.Scraper(service, traffic)) as app.state.scraper:
                    yield

    app = FastAPI(
        title="denband",
        summary="An online recommendation service for tastes that change.",
        version=version("denband"),
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys((DenbandError, HTTPException, RequestValidationError, Exception), _problem),
    )
    for router in (routes.router, routes.health, scrape.router, status.router):
        app.include_router(router)
    app.openapi = cache(partial(openapi.document, app))  # type: ignore[method-assign]
    gate = Gate(app, Access(config), traffic.observe)
    return gate


def worker() -> Gate:
    """The application in a process of its own, tuned for serving."""
    app = create_app(Config.model_validate_json(os.environ[CONFIG_VARIABLE]))
    logging.getLogger("denband").info("Loading the learner. A first start compiles it, which takes about 20 seconds")
    warm_up()
    # BLAS threads cost far more than they gain on matrices this small.
    threadpool_limits(1)
    # Collections that walk every imported object are most of the slow tail.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    return app


async def _problem(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = InvalidInputError(str(first["loc"][-1]), first["msg"])
    elif isinstance(error, HTTPException):
        headers.update(error.headers or {})
        error = RefusedError(error.status_code, f"there is no route {request.method} {request.scope['path']}")
    problem = problems.problem_of(error)
    response = Response(encode(problem), problem.status, headers, problems.MEDIA_TYPE)
    response.raw_headers += problems.headers_of(problem)
    return response
