"""A service of the demo's own, whose state is thrown away."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from denband.errors import UnavailableError

HOST = "127.0.0.1"
STOP_SECONDS = 5


@contextmanager
def scratch_service(port: int) -> Iterator[str]:
    """Its URL, once it is ready. If the port is taken, it uses another."""
    port = _free(port)
    url = f"http://{HOST}:{port}"
    # The user's own settings would point it at real state.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DENBAND_")}
    with TemporaryDirectory(prefix="denband-demo-") as directory, Path(directory, "log").open("w+") as log:
        command = [sys.executable, "-m", "denband", "serve", "--port", str(port), "--data-dir", directory]
        process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            with httpx.Client(base_url=url, trust_env=False) as http:
                while not _is_ready(http):
                    if process.poll() is not None:
                        raise UnavailableError(f"the demo's service did not start:\n{Path(log.name).read_text()}")
                    time.sleep(0.1)
            yield url
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
            process.kill()
            process.wait()


def _free(port: int) -> int:
    try:
        with socket.create_server((HOST, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        if not port:
            raise
        return _free(0)


def _is_ready(http: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return http.get("/readyz").is_success
    return False
