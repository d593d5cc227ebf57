import os
from pathlib import Path

import click

from denband.cli import _options


@click.command("serve")
@click.option("--host", envvar="DENBAND_HOST", show_envvar=True, default="127.0.0.1", help="The address to listen on.")
@click.option("--port", envvar="DENBAND_PORT", show_envvar=True, type=click.IntRange(0, 65535), default=8000)
@click.option(
    "--workers",
    envvar="DENBAND_WORKERS",
    show_envvar=True,
    type=click.IntRange(1),
    default=1,
    help="One for each core.",
)
@_options.redis_url
@_options.data_dir
@click.option(
    "--store-patience-ms",
    envvar="DENBAND_STORE_PATIENCE_MS",
    show_envvar=True,
    type=click.FloatRange(1),
    default=60.0,
    help="How long /recommend waits for Redis before it answers with recorded: false.",
)
def command(
    host: str, port: int, workers: int, redis_url: str | None, data_dir: Path, store_patience_ms: float
) -> None:
    """Run the service.

    Keys come from DENBAND_API_KEY, DENBAND_READ_KEY and DENBAND_ADMIN_KEY. On loopback none is needed.
    """
    from denband.api.config import Config
    from denband.api.server import serve

    keys = {f"{role}_key": os.environ.get(f"DENBAND_{role.upper()}_KEY") or None for role in ("api", "read", "admin")}
    config = Config(redis_url=redis_url or None, data_dir=data_dir, store_patience_ms=store_patience_ms, **keys)
    serve(config, host, port, workers)
