"""One HTTP connection. The standard library's client adds the least time of its own to what is measured."""

import json
import os
from http.client import HTTPConnection, HTTPSConnection
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit


class RefusedError(Exception):
    """The service answered with an error."""


class Response(NamedTuple):
    status: int
    content: bytes

    def json(self) -> Any:
        return json.loads(self.content or "null")


def encoded(body: object) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode()


class Connection:
    """A body is JSON as bytes, or a value to encode. DENBAND_KEY holds the key, if the service has one."""

    def __init__(self, url: str, timeout: float = 30) -> None:
        parts = urlsplit(url)
        kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        self._connection, self._prefix = kind(parts.netloc, timeout=timeout), parts.path.rstrip("/")
        self._headers = {"Content-Type": "application/json"}
        if key := os.environ.get("DENBAND_KEY"):
            self._headers["Authorization"] = f"Bearer {key}"

    def send(self, method: str, path: str, body: object = None) -> Response:
        content = body if body is None or isinstance(body, bytes) else encoded(body)
        self._connection.request(method, self._prefix + path, content, self._headers)
        response = self._connection.getresponse()
        return Response(response.status, response.read())

    def call(self, method: str, path: str, body: object = None) -> Response:
        """Like `send`, but an error status raises."""
        response = self.send(method, path, body)
        if response.status >= 300:
            raise RefusedError(f"{method} {path} answered {response.status}: {response.content.decode()}")
        return response

    def recommend(self, request: object) -> dict[str, Any]:
        return self.call("POST", "/recommend", request).json()

    def reward(self, answer: dict[str, Any], reward: float) -> None:
        self.call("POST", "/feedback", {"decision_id": answer["decision_id"], "reward": reward})

    def group(self, placement: str, name: str) -> dict[str, Any]:
        return self.call("GET", f"/groups/{name}?placement={placement}").json()

    def close(self) -> None:
        """The next call connects again."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
