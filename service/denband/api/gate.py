"""What every request passes through: access, limits, errors and timing."""

from collections.abc import Callable
from time import perf_counter

from msgspec.json import encode
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from denband import limits
from denband.api import problems
from denband.api.access import HEALTH_PATHS, Access
from denband.api.problems import RefusedError
from denband.api.serving_routes import HANDLERS
from denband.serving.service import Service

MOST_IN_FLIGHT = 1_024

_JSON = (b"content-type", b"application/json")
_PROBLEM = (b"content-type", problems.MEDIA_TYPE.encode())


class Gate:
    """Answers the serving routes itself, and passes the rest to `app`."""

    # Set when the application starts.
    service: Service

    def __init__(self, app: ASGIApp, access: Access, observe: Callable[[str, int, float], None]) -> None:
        self._app, self._access, self._observe = app, access, observe
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, method, path = perf_counter(), scope["method"], scope["path"]
        handler = HANDLERS.get(path) if method == "POST" else None
        self._in_flight += 1
        try:
            headers = dict(scope["headers"])
            self._access.check(method, path, headers)
            if self._in_flight > MOST_IN_FLIGHT and path not in HEALTH_PATHS:
                raise RefusedError(503, "this worker is overloaded")
            body = await _body(receive, headers)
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
            self._in_flight -= 1
        await send({"type": "http.response.start", "status": status, "headers": answer_headers})
        await send({"type": "http.response.body", "body": content})
        self._observe(path if handler else "other", status, perf_counter() - began)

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


async def _body(receive: Receive, headers: dict[bytes, bytes]) -> bytes:
    parts: list[bytes] = []
    declared, size = int(headers.get(b"content-length", 0)), 0
    while declared <= limits.BODY_BYTES >= size:
        message = await receive()
        parts.append(message.get("body", b""))
        size += len(parts[-1])
        if not message.get("more_body") and size <= limits.BODY_BYTES:
            return b"".join(parts)
    raise RefusedError(413, f"is larger than the limit of {limits.BODY_BYTES:,} bytes", "body")
