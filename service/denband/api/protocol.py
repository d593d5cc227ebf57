"""HTTP/1.1 for callers that ask to switch protocols, as Java's `HttpClient` and `curl --http2` do by default.

A server may ignore such a request. uvicorn does too, but its parser has by then skipped the body.
"""

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class HttpProtocol(HttpToolsProtocol):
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
