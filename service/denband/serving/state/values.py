"""The operations on a record of which each group has one."""

from operator import attrgetter
from typing import Generic, TypeVar

from denband.serving.state.keys import GroupKeys
from denband.store import codec
from denband.store import operations as op
from denband.store.interface import Store
from denband.store.upgrades import Layout

T = TypeVar("T")


class GroupValue(Generic[T]):
    def __init__(self, name: str, kind: type[T], layout: Layout | None = None) -> None:
        """`name` is that of its key in `GroupKeys`."""
        self.name = name
        self.key = attrgetter(name)
        self._kind = kind
        self._layout = layout

    def get(self, keys: GroupKeys) -> op.Operation:
        return op.get(self.key(keys))

    def require(self, keys: GroupKeys, stored: bytes | None) -> op.Operation:
        return op.require_value(self.key(keys), stored)

    def put(self, keys: GroupKeys, record: T) -> op.Operation:
        return op.put(self.key(keys), codec.encode(record))

    def delete(self, keys: GroupKeys) -> op.Operation:
        return op.delete(self.key(keys))

    def decode(self, stored: bytes | None) -> T:
        """A record that is missing is damaged."""
        return codec.decode(stored or b"", self._kind, self._layout)

    async def read(self, store: Store, keys: GroupKeys) -> T | None:
        (stored,) = await store.read(self.get(keys))
        return self.decode(stored) if stored else None
