"""What every request passes through: access, limits, errors and timing."""

import asyncio
import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter

from msgspec.json import encode
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from denband import limits
from denband.api import problems
from denband.api.access import HEALTH_PATHS, Access
from denband.api.problems import RefusedError
from denband.api.serving_routes import HANDLERS
from denband.errors import DenbandError
from denband.serving.service import Service

MOST_IN_FLIGHT = 1_024
# Rewards pile up behind a store that hangs, and must leave room for pages.
MOST_PAGES_IN_FLIGHT = 2 * MOST_IN_FLIGHT
# For all the bodies that did not come in one piece.
MOST_BUFFERED_BYTES = 4 * limits.BODY_BYTES

_JSON = (b"content-type", b"application/json")
_PROBLEM = (b"content-type", problems.MEDIA_TYPE.encode())


class Gate:
    """Answers the serving routes itself, and passes the rest to `app`."""

    # Set when the application starts.
    service: Service

    def __init__(self, app: ASGIApp, access: Access, observe: Callable[[str, int, float], None]) -> None:
        self._app, self._access, self._observe = app, access, observe
        self._in_flight = 0
        self._buffered = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, partial(_without_traceback, send))
            return
        began, method, path = perf_counter(), scope["method"], scope["path"]
        handler = HANDLERS.get(path) if method == "POST" else None
        admitted = buffered = 0
        try:
            headers = dict(scope["headers"])
            self._access.check(method, path, headers)
            if int(headers.get(b"content-length", 0)) > limits.BODY_BYTES:
                raise _too_large()
            message = await receive()
            body = message.get("body", b"")
            if message.get("more_body"):
                body = await self._whole(body, receive)
                self._buffered += (buffered := len(body))
            # Counted only from here, so that slow senders take no places.
            self._in_flight += (admitted := 1)
            if self._in_flight > MOST_IN_FLIGHT and self._sheds(path):
                raise RefusedError(503, "this worker is overloaded")
            if handler is None:
                await self._pass_on(scope, body, receive, send, began)
                return
            status, content = await handler(self.service, body, scope["query_string"])
            answer_headers = [_JSON, (b"content-length", b"%d" % len(content))]
        except Exception as error:
            if scope.get("answered"):
                raise
            problem = problems.problem_of(error)
            status, content = problem.status, encode(problem)
            answer_headers = [_PROBLEM, (b"content-length", b"%d" % len(content)), *problems.headers_of(problem)]
        finally:
            self._in_flight -= admitted
            self._buffered -= buffered
        await send({"type": "http.response.start", "status": status, "headers": answer_headers})
        await send({"type": "http.response.body", "body": content})
        self._observe(path if handler else "other", status, perf_counter() - began)

    def _sheds(self, path: str) -> bool:
        return self._in_flight > MOST_PAGES_IN_FLIGHT if path == "/recommend" else path not in HEALTH_PATHS

    async def _whole(self, first: bytes, receive: Receive) -> bytes:
        parts, size, more = [first], len(first), True
        self._buffered += size
        try:
            async with asyncio.timeout(limits.BODY_SECONDS):
                while more:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise RefusedError(400, "was cut short", "body")
                    parts.append(part := message.get("body", b""))
                    size, more = size + len(part), message.get("more_body", False)
                    self._buffered += len(part)
                    if size > limits.BODY_BYTES:
                        raise _too_large()
                    if self._buffered > MOST_BUFFERED_BYTES:
                        raise RefusedError(503, "this worker is overloaded with large requests")
        except TimeoutError:
            raise RefusedError(408, f"did not arrive within {limits.BODY_SECONDS} seconds", "body") from None
        finally:
            self._buffered -= size
        return b"".join(parts)

    async def _pass_on(self, scope: Scope, body: bytes, receive: Receive, send: Send, began: float) -> None:
        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                scope["answered"] = True
                self._observe("other", message["status"], perf_counter() - began)
            await send(message)

        scope["body"] = body
        # Routing on the undecoded path keeps a name's escaped slashes apart from the route's own.
        scope["path"] = scope["raw_path"].decode("latin-1")
        await self._app(scope, receive, noting)


def _too_large() -> RefusedError:
    return RefusedError(413, f"is larger than the limit of {limits.BODY_BYTES:,} bytes", "body")


async def _without_traceback(send: Send, message: Message) -> None:
    """A store that cannot be used stops the start with one line."""
    if message["type"] == "lifespan.startup.failed" and isinstance(error := sys.exception(), DenbandError):
        message = {**message, "message": str(error)}
    await send(message)
