"""uvicorn's HTTP/1.1, with two changes.

It serves callers that ask to switch protocols, as Java's `HttpClient` and `curl --http2` do by default. A server may
ignore such a request. uvicorn does too, but its parser has by then skipped the body.

And an answer's head goes out with its body, since each write wakes the caller and costs as much as ranking does.
"""

from asyncio import Transport
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class _Corked:
    """A transport that holds the head of a successful answer until the next write."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self.is_closing = transport, transport.is_closing
        self.head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        # Only a head that gives a length is sure to be followed at once.
        if self.head or not (data.startswith(b"HTTP/1.1 20") and b"\r\ncontent-length: " in data):
            self._transport.write(self.head + data if self.head else data)
            self.head = b""
        else:
            self.head = data

    def flush(self) -> None:
        if self.head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()


class HttpProtocol(HttpToolsProtocol):
    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        self._corked = _Corked(transport)
        super().connection_made(cast(Transport, self._corked))

    def on_response_complete(self) -> None:
        # The answer to HEAD has no body.
        self._corked.flush()
        super().on_response_complete()

    def data_received(self, data: bytes | memoryview) -> None:
        # It replaces uvicorn's, since wrapping that would cost every request a call.
        self._unset_keepalive_if_required()
        while True:
            try:
                self.parser.feed_data(data)
            except HttpParserUpgrade as upgrade:
                if self._begin_again_without_upgrade():
                    data = memoryview(data)[upgrade.args[0] :]
                    continue
            except HttpParserError:
                pass
            else:
                return
            self.logger.warning(refusal := "Invalid HTTP request received.")
            self.send_400_response(refusal)
            return

    def _should_upgrade(self) -> bool:
        """uvicorn asks this only of a request to switch, and then does not pass that on to the app."""
        return True

    def _begin_again_without_upgrade(self) -> bool:
        """Give a new parser the request's head. False if that is invalid, or is a CONNECT, which switches anyway."""
        start = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        headers = [name + b": " + value for name, value in self.headers if name != b"upgrade"]
        self.parser = HttpRequestParser(self)
        try:
            self.parser.feed_data(b"\r\n".join([start, *headers, b"", b""]))
        except (HttpParserError, HttpParserUpgrade):
            return False
        return True
