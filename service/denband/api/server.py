"""Starts the workers."""

import gc
import os

import uvicorn
from starlette.types import ASGIApp
from threadpoolctl import threadpool_limits
from uvicorn.config import LOGGING_CONFIG

from denband.api.config import CONFIG_VARIABLE, Config, is_loopback
from denband.errors import InvalidInputError

DRAIN_SECONDS = 20
# A worker that is compiling the learner is slow to answer its supervisor, which also waits this long on a dead one.
PING_SECONDS = 15


def serve(config: Config, host: str, port: int, workers: int) -> None:
    if not is_loopback(host) and not (config.api_key and config.admin_key):
        raise InvalidInputError("--host", f"{host} is not loopback, so set DENBAND_API_KEY and DENBAND_ADMIN_KEY")
    if workers == 1:
        _run(config, host, port, workers)
        return
    # Windows has no flock, and can still run one worker.
    from denband.api.metrics.multiprocess import shared_directory

    with shared_directory() as directory:
        _run(config.model_copy(update={"metrics_dir": str(directory)}), host, port, workers)


def worker() -> ASGIApp:
    """The application in a process of its own, tuned for serving."""
    # The supervisor of several workers has no use for the learner, which is slow to import.
    from denband.api.app import create_app

    app = create_app(Config.model_validate_json(os.environ[CONFIG_VARIABLE]))
    # BLAS threads cost far more than they gain on matrices this small.
    threadpool_limits(1)
    # Collections that walk every imported object are most of the slow tail.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    return app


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
        http="httptools",
        ws="none",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        log_config=LOGGING_CONFIG | {"loggers": LOGGING_CONFIG["loggers"] | own_logger},
        # Longer than load balancers keep idle connections, so that they are the ones to close them.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=DRAIN_SECONDS,
        timeout_worker_healthcheck=PING_SECONDS,
    )
