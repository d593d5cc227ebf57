"""What the use cases know of a store."""

from collections.abc import Awaitable, Sequence
from typing import Any, Protocol

from denband.store.operations import Operation, Outcome


class Store(Protocol):
    """Both methods raise `UnavailableError` when the store fails; the transaction may or may not have run."""

    def run(
        self, operations: Sequence[Operation], *, urgent: bool = False, durable: bool = False
    ) -> Awaitable[Outcome]:
        """Run a transaction.

        `urgent`: a page is waiting, so give up on a slow store early.
        `durable`: answer only once the write is as safe as this store can make it.
        """

    def read(self, *operations: Operation, urgent: bool = False) -> Awaitable[list[Any]]:
        """Run a transaction that has no conditions."""

    async def aclose(self) -> None: ...
