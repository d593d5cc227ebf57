"""How a worker is set up. The command line builds this, and hands it to its workers."""

from ipaddress import ip_address
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

CONFIG_VARIABLE = "DENBAND_WORKER_CONFIG"


class Config(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    redis_url: str | None = Field(default=None, repr=False)
    data_dir: Path = Path("denband-data")
    store_patience_ms: float = Field(default=60, gt=0)
    # Record nothing in a Redis that is set up to lose state, until it has once been found safe.
    refuse_unsafe_redis: bool = False
    # Where several workers share their counts.
    metrics_dir: str | None = None
    api_key: str | None = Field(default=None, repr=False)
    read_key: str | None = Field(default=None, repr=False)
    admin_key: str | None = Field(default=None, repr=False)


def is_loopback(host: str) -> bool:
    try:
        # A socket that takes both kinds of address gives IPv4 ones this prefix.
        return ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
