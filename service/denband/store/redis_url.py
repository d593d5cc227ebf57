"""Redis URLs: redis-py's own, and forms for Cluster and Sentinel."""

import re
from dataclasses import dataclass, field
from typing import Any, Self
from urllib.parse import unquote

from redis.asyncio import ConnectionPool
from redis.asyncio.connection import SSLConnection, parse_url
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool

from denband.errors import InvalidInputError

CONNECT_SECONDS = 1.0
# Short, so that a hung sentinel leaves time to ask the next.
SENTINEL_SECONDS = 0.5
SENTINEL_PORT = 26_379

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
    # How many replicas must have a durable write before it is confirmed.
    wait_replicas: int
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
        path, name, default_port = form["path"] or "", None, 6_379
        if form["topology"] == "sentinel":
            _, name, *database = path.split("/")
            path, name, default_port = "/" + "/".join(database), unquote(name), SENTINEL_PORT
        login, query = form["login"] or "", form["query"] or ""
        nodes: list[Any] = [
            parse_url(f"{form['scheme']}://{login}{host}{path}{query}") for host in form["hosts"].split(",")
        ]
        addresses = [(node.pop("host"), node.pop("port", default_port)) for node in nodes if "path" not in node]
        options = {"socket_connect_timeout": CONNECT_SECONDS} | nodes[0] | _FIXED
        replicas = int(options.pop("wait_replicas", 0))
        if replicas < 0 or name == "" or (addresses and not re.fullmatch(r"/?\d*", path)):
            raise ValueError
        sentinel_login = {part: options.pop(f"sentinel_{part}", None) for part in ("username", "password")}
        return cls(addresses, options, replicas, name, sentinel_login)

    def pool(self, address: Address | None) -> ConnectionPool:
        place: dict[str, Any] = {"host": address[0], "port": address[1]} if address else {}
        return ConnectionPool(**self.options, **place)

    def sentinel_pool(self) -> SentinelConnectionPool:
        options = dict(self.options)
        tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
        tls["ssl"] = options.pop("connection_class", None) is SSLConnection
        timeouts = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), SENTINEL_SECONDS)
        sentinels = Sentinel(self.addresses, sentinel_kwargs=self.sentinel_login | tls | timeouts | {"protocol": 2})
        return SentinelConnectionPool(self.sentinel_name, sentinels, **options | tls)  # type: ignore[no-untyped-call]

    def scrubbed(self, text: str) -> str:
        for secret in filter(None, (self.options.get("password"), self.sentinel_login["password"])):
            text = text.replace(secret, "***")
        return text
