"""What the use cases know of a store."""

from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Any, Protocol

from denband.store.operations import Operation, Outcome


class Store(Protocol):
    """Methods raise `UnavailableError` when the store fails; a transaction may or may not have run."""

    @property
    def full(self) -> bool:
        """Whether a write of this worker's has met `StoreFullError` in the last few seconds."""

    def run(
        self, operations: Sequence[Operation], *, urgent: bool = False, durable: bool = False
    ) -> Awaitable[Outcome]:
        """Run a transaction.

        `urgent`: a page is waiting, so give up on a slow store early.
        `durable`: answer only once what it wrote, and what it read, is as safe as this store can make it.
        """

    def read(self, *operations: Operation, urgent: bool = False) -> Awaitable[list[Any]]:
        """Run a transaction that has no conditions."""

    def scan(self, pattern: bytes) -> AsyncIterator[list[bytes]]:
        """Lists of the values' keys that match, where `*` is anything. It walks the whole store, and may repeat."""

    async def risks(self) -> set[str]:
        """How the store is set up to lose state, as keys of `risks.RISKS`."""

    async def aclose(self) -> None: ...
