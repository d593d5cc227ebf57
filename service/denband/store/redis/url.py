"""Redis URLs: redis-py's own, and forms for Cluster and Sentinel."""

import re
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote

from redis.asyncio import ConnectionPool
from redis.asyncio.connection import SSLConnection, parse_url

from denband.errors import InvalidInputError
from denband.store.redis.tls import NamedTLSConnection

CONNECT_SECONDS = 1.0
REDIS_PORT, SENTINEL_PORT = 6_379, 26_379

Address = tuple[str, int]

_FORM = re.compile(
    r"(?P<scheme>rediss?|unix)(\+(?P<topology>cluster|sentinel))?://(?P<login>[^/?#]*@)?(?P<hosts>[^/?#@]*)"
    r"(?P<path>/[^?#@]*)?(?P<query>\?[^#]*)?"
)
_EXPECTED = (
    "must look like redis://[user:password@]host:port[/db], redis+cluster://host:port,host:port or"
    " redis+sentinel://host:port,host:port/name[/db], with rediss for TLS and any /?#@ in a password %-escaped"
)
# A transaction whose reply was lost may have run, so nothing is retried. The adapter keeps its own time limit.
_FIXED: dict[str, Any] = {
    "protocol": 2,
    "socket_timeout": None,
    "retry_on_timeout": False,
    "retry_on_error": [],
    "decode_responses": False,
}


@dataclass(slots=True)
class RedisUrl:
    # The nodes to begin with, or the sentinels. Empty for a Unix socket.
    addresses: list[Address]
    options: dict[str, Any] = field(repr=False)
    # How many replicas must have a durable write before it is confirmed. None means all that keep up.
    wait_replicas: int | None
    sentinel_name: str | None
    sentinel_login: dict[str, Any] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        try:
            parsed = cls._parse(url)
            ConnectionPool(**parsed.options).make_connection()  # type: ignore[no-untyped-call]
        except Exception:
            # The library's messages may quote the URL, password and all.
            raise InvalidInputError("--redis-url", f"{_EXPECTED}, and only known options") from None
        return parsed

    @classmethod
    def _parse(cls, url: str) -> Self:
        form = _FORM.fullmatch(url)
        if form is None:
            raise ValueError
        path, name, default_port = form["path"] or "", None, REDIS_PORT
        if form["topology"] == "sentinel":
            name, path = _sentinel_name_and_database(path)
            default_port = SENTINEL_PORT
        login, query = form["login"] or "", form["query"] or ""
        nodes: list[Any] = [
            parse_url(f"{form['scheme']}://{login}{host}{path}{query}") for host in form["hosts"].split(",")
        ]
        addresses = [(node.pop("host"), node.pop("port", default_port)) for node in nodes if "path" not in node]
        if addresses and not re.fullmatch(r"/?\d*", path):
            raise ValueError
        options = {"socket_connect_timeout": CONNECT_SECONDS} | nodes[0] | _FIXED
        replicas = int(options.pop("wait_replicas")) if "wait_replicas" in options else None
        if replicas is not None and replicas < 0:
            raise ValueError
        sentinel_login = {part: options.pop(f"sentinel_{part}", None) for part in ("username", "password")}
        return cls(addresses, options, replicas, name, sentinel_login)

    @property
    def first_address(self) -> Address | None:
        return self.addresses[0] if self.addresses else None

    def pool(self, address: Address | None) -> ConnectionPool:
        """For a server that holds data. A Unix socket has no address."""
        options = dict(self.options)
        if address:
            options["host"], options["port"] = address
        if address not in self.addresses and options.get("connection_class") is SSLConnection:
            options |= {"connection_class": NamedTLSConnection, "names": [host for host, _ in self.addresses]}
        return ConnectionPool(**options)

    def sentinel_pool(self, address: Address) -> ConnectionPool:
        """A sentinel has the servers' TLS settings, but its own login, and no database."""
        tls = {name: value for name, value in self.options.items() if name.startswith(("ssl_", "connection_class"))}
        host, port = address
        return ConnectionPool(host=host, port=port, **tls, **self.sentinel_login, **_FIXED)

    def scrubbed(self, text: str) -> str:
        for secret in filter(None, (self.options.get("password"), self.sentinel_login["password"])):
            text = text.replace(secret, "***")
        return text


def _sentinel_name_and_database(path: str) -> tuple[str, str]:
    name, _, database = path.removeprefix("/").partition("/")
    if not name:
        raise ValueError
    return unquote(name), f"/{database}"
