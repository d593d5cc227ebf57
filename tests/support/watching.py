"""What a worker asks of its store."""

from denband.store import operations as op


class Watched:
    """A store that notes each transaction's operations, and how many bytes it carried both ways."""

    def __init__(self, store):
        self._store = store
        self.scan = store.scan
        self.transactions, self.sizes = [], []

    async def run(self, operations, **how):
        outcome = await self._store.run(operations, **how)
        self.transactions.append(operations)
        self.sizes.append(_size([operation[2] for operation in operations]) + _size(outcome))
        return outcome

    def read(self, *operations, urgent=False):
        return self.run(operations, urgent=urgent)

    def reads_of(self, key):
        reads = (op.GET, op.MEMBERS, op.SOME_MEMBERS)
        return sum(code in reads and each == key for operations in self.transactions for code, each, *_ in operations)


def _size(value):
    if isinstance(value, list | tuple):
        return sum(map(_size, value))
    return len(value) if isinstance(value, bytes) else 0
