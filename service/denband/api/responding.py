"""Sends a JSON answer whole.

uvicorn writes a response's head and body apart, and a second system call and packet cost a tenth of a small request.
"""

from starlette.types import Send
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

_JSON = (b"content-type", b"application/json")


async def send_json(send: Send, status: int, content: bytes) -> None:
    """Middleware, other servers and a connection that is slow or closing get the usual two messages."""
    headers = [_JSON, (b"content-length", b"%d" % len(content))]
    cycle = getattr(send, "__self__", None)
    if type(cycle) is RequestResponseCycle and _is_plain(cycle):
        lines = b"\r\n".join(map(b": ".join, cycle.default_headers + headers))
        cycle.transport.write(b"".join((STATUS_LINE[status], lines, b"\r\n\r\n", content)))
        cycle.response_started = cycle.response_complete = True
        cycle.message_event.set()
        cycle.on_response()
        return
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": content})


def _is_plain(cycle: RequestResponseCycle) -> bool:
    return cycle.keep_alive and not (cycle.disconnected or cycle.flow.write_paused or cycle.access_log)
