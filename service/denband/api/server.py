"""Starts the workers."""

import os

import uvicorn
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
    from denband.api.metrics.slots import shared_directory

    with shared_directory() as directory:
        _run(config.model_copy(update={"metrics_dir": str(directory)}), host, port, workers)


def _run(config: Config, host: str, port: int, workers: int) -> None:
    os.environ[CONFIG_VARIABLE] = config.model_dump_json()
    own_logger = {"denband": {"handlers": ["default"], "level": "INFO", "propagate": False}}
    uvicorn.run(
        "denband.api.app:worker",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        lifespan="on",
        http="denband.api.protocol:CorkedProtocol",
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
