"""TLS to a server whose address came from a cluster or a sentinel."""

import ssl
from typing import Any

from redis.asyncio.connection import SSLConnection


class NamedTLSConnection(SSLConnection):
    """Such an address is usually an IP address, so the certificate may name a host of the URL instead."""

    def __init__(self, *, names: list[str], **options: Any) -> None:
        super().__init__(**options)
        self._names = list(dict.fromkeys([self.host, *names]))

    def _connection_arguments(self) -> dict[str, Any]:
        return {**super()._connection_arguments(), "server_hostname": self._names[0]}

    async def _connect(self) -> None:
        for untried in reversed(range(len(self._names))):
            try:
                await super()._connect()  # type: ignore[no-untyped-call]
                return
            except ssl.SSLCertVerificationError:
                self._names.append(self._names.pop(0))
                if not untried:
                    raise
