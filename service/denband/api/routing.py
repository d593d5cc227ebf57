"""What each of denband's own routes does around its endpoint: access, limits, errors and timing."""

from collections.abc import Callable, Coroutine
from functools import cached_property, lru_cache
from time import perf_counter
from typing import Any
from urllib.parse import quote, unquote

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.routing import Match
from starlette.types import Message, Receive, Scope, Send

from denband.api import problems
from denband.api.access import Role, role_for
from denband.api.lifecycle import Running
from denband.api.metrics.traffic import OTHER_ROUTE
from denband.errors import InvalidInputError

# Keys in a request's scope. The status is there once the response has begun.
RUNNING = "denband.running"
BODY = "denband.body"
STATUS = "denband.status"

# In segments.
_LONGEST_PREFIX = 16


class EscapedText(PathConvertor):
    def convert(self, value: str) -> str:
        return unquote(value)

    def to_string(self, value: str) -> str:
        return quote(value, safe="")


register_url_convertor("text", EscapedText())


class Route(APIRoute):
    """The rules are the route's and not the app's, so routes that users add behave as in any FastAPI app."""

    @cached_property
    def role(self) -> Role:
        (method,) = self.methods or {"GET"}
        return role_for(method, self.path)

    @cached_property
    def metrics_label(self) -> str:
        return self.path if self.role == "api" else OTHER_ROUTE

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        path = escaped_path(scope)
        if not self.path_regex.match(path):
            return Match.NONE, {}
        return super().matches({**scope, "path": path, "root_path": ""})

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = perf_counter()
        app = scope["app"]
        try:
            headers = dict(scope["headers"])
            app.access.check(self.role, scope, headers, json_only=True)
            running = app.lifecycle.running or await app.lifecycle.on_demand()
            body, buffered = await app.admission.admit(self.path, headers, receive)
            try:
                await self.respond(running, body, scope, receive, send)
            finally:
                app.admission.release(buffered)
        except Exception as error:
            if STATUS in scope:
                raise
            response = problems.response_to(error, scope)
            if response.status_code == 503 and self.path == "/feedback" and app.lifecycle.running:
                # Overload turns rewards away before the service sees them.
                app.lifecycle.running.service.heartbeat.note_failure()
            await response(scope, receive, noting_status(scope, send))
        app.traffic.observe(self.metrics_label, scope[STATUS], perf_counter() - began)

    async def respond(self, running: Running, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        scope[RUNNING] = running
        scope[BODY] = body
        await super().handle(scope, receive, noting_status(scope, send))

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def naming_the_field(request: Request) -> Response:
            try:
                return await handler(request)
            except RequestValidationError as error:
                first = error.errors()[0]
                raise InvalidInputError(str(first["loc"][-1]), first["msg"]) from None

        return naming_the_field


def noting_status(scope: Scope, send: Send) -> Send:
    async def noting(message: Message) -> None:
        if message["type"] == "http.response.start":
            scope[STATUS] = message["status"]
        await send(message)

    return noting


def escaped_path(scope: Scope) -> str:
    """The path within the app, with each segment escaped, so that a name's slashes stay apart from the route's."""
    return _escaped_path(scope["path"], scope.get("root_path", ""), scope.get("raw_path") or b"")


@lru_cache(maxsize=16)
def _escaped_path(path: str, root_path: str, raw_path: bytes) -> str:
    if f"{path}/".startswith(f"{root_path}/"):
        path = path.removeprefix(root_path) or "/"
    if b"%" not in raw_path:
        return quote(path)
    # Only the raw path shows which slashes were escaped. It may have a prefix, so it is tried without each in turn.
    segments = [unquote(segment) for segment in raw_path.decode("latin-1").split("/")]
    for start in range(1, min(len(segments), _LONGEST_PREFIX + 2)):
        rest = "/" + "/".join(segments[start:])
        # Starlette's test client unescapes a path twice.
        if path in (rest, unquote(rest)):
            return "/" + "/".join(quote(segment, safe="") for segment in segments[start:])
    # Middleware has rewritten the path.
    return quote(path)
