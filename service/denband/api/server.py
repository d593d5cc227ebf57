"""Starts the workers."""

import gc
import os

import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits
from uvicorn.config import LOGGING_CONFIG

from denband.api.config import CONFIG_VARIABLE, Config, is_loopback
from denband.api.protocol import HttpProtocol
from denband.errors import InvalidInputError, UnavailableError
from denband.store import risks
from denband.store.interface import Store
from denband.store.opening import with_store

DRAIN_SECONDS = 20
# A worker that is compiling the learner is slow to answer its supervisor, which also waits this long on a dead one.
PING_SECONDS = 15
# A load balancer must be the one to close an idle connection, or it may send a request into one that is closing.
# Google's keep them for 600 seconds, Envoy for an hour, and Amazon's for up to 4,000 seconds.
KEEP_ALIVE_SECONDS = 4_020


def serve(config: Config, host: str, port: int, workers: int, *, allow_unsafe_redis: bool = False) -> None:
    if not is_loopback(host) and not (config.api_key and config.admin_key):
        raise InvalidInputError("--host", f"{host} is not loopback, so set DENBAND_API_KEY and DENBAND_ADMIN_KEY")
    config = _checked(config, must_be_safe=not (is_loopback(host) or allow_unsafe_redis))
    if workers == 1:
        _run(config, host, port, workers)
        return
    # Windows has no flock, and can still run one worker.
    from denband.api.metrics.multiprocess import shared_directory

    with shared_directory() as directory:
        _run(config.model_copy(update={"metrics_dir": str(directory)}), host, port, workers)


def worker() -> ASGIApp:
    """The application in a process of its own, tuned for serving."""
    # Imports make many objects that last, so collecting often would only slow the start.
    gc.set_threshold(50_000, 20, 100)
    # The supervisor of several workers has no use for the learner, which is slow to import.
    from denband.api.app import App
    from denband.serving.warming import warm_up_first_pages

    warm_up_first_pages()
    app = App(Config.model_validate_json(os.environ[CONFIG_VARIABLE]))
    # BLAS threads cost far more than they gain on matrices this small.
    threadpool_limits(1)
    # Collections that walk every imported object are most of the slow tail.
    gc.freeze()
    return app


def _checked(config: Config, must_be_safe: bool) -> Config:
    """Open the store before any worker does, so that a store which cannot be used is refused in one line."""
    if config.redis_url and not must_be_safe:
        return config
    found = with_store(config.redis_url, config.data_dir, _risks_if_reachable)
    if found:
        raise InvalidInputError("--redis-url", risks.refusal(found))
    # A Redis that is down does not prevent the start. The workers check it when it answers.
    return config.model_copy(update={"refuse_unsafe_redis": found is None})


async def _risks_if_reachable(store: Store) -> set[str] | None:
    try:
        return await store.risks()
    except UnavailableError:
        return None


def _run(config: Config, host: str, port: int, workers: int) -> None:
    os.environ[CONFIG_VARIABLE] = config.model_dump_json()
    own_logger = {"denband": {"handlers": ["default"], "level": "INFO", "propagate": False}}
    uvicorn.run(
        "denband.api.server:worker",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        lifespan="on",
        http=HttpProtocol,
        ws="none",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        log_config=LOGGING_CONFIG | {"loggers": LOGGING_CONFIG["loggers"] | own_logger},
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
        timeout_worker_healthcheck=PING_SECONDS,
    )
