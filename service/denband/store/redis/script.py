"""Runs each batch of transactions as one call of transactions.lua."""

from hashlib import sha1
from importlib.resources import files
from struct import Struct
from typing import Any

from redis.exceptions import NoScriptError, ResponseError

from denband.errors import UnavailableError
from denband.store.batcher import Batch
from denband.store.operations import ADD, REMOVE, Operation, delete, put, tag_of
from denband.store.redis.connection import Command, Connection

REPLICA_MILLISECONDS = 1_000
SCRIPT = files(__package__).joinpath("transactions.lua").read_bytes()
SCRIPT_DIGEST = sha1(SCRIPT, usedforsecurity=False).hexdigest()

# For each transaction of a batch, its outcome or the text of its error; or why the server declined the whole batch.
Reply = list[Any] | ResponseError

_header = Struct(">BIqI").pack
_length = Struct(">I").pack


async def run(connection: Connection, batches: list[Batch], replicas: int, asking: bool) -> list[Reply]:
    """Run the batches, and wait until this many replicas have all that they wrote or read.

    `asking` follows a cluster's ASK redirection, and holds for one batch.
    """
    if replicas:
        batches = [[*batch, _marker(batch)] for batch in batches]
    arguments = [_pack(batch) for batch in batches]
    replies = await _call(connection, [("EVALSHA", SCRIPT_DIGEST, *each) for each in arguments], replicas, asking)
    unknown = [index for index, reply in enumerate(replies) if isinstance(reply, NoScriptError)]
    if unknown:
        again = await _call(connection, [("EVAL", SCRIPT, *arguments[index]) for index in unknown], replicas, asking)
        for index, reply in zip(unknown, again, strict=True):
            replies[index] = reply
    return [_without_marker(reply) for reply in replies] if replicas else replies


def _marker(batch: Batch) -> list[Operation]:
    """WAIT covers only its own connection's writes. This one makes it cover whatever the batch has read, too.

    It begins with a removal, so that a full server takes it.
    """
    key = tag_of(batch[0]) + b"}:replicated"
    return [delete(key), put(key, b"1", 60)]


def _without_marker(reply: Reply) -> Reply:
    if isinstance(reply, ResponseError):
        return reply
    *outcomes, marker = reply
    # If the marker was refused, WAIT has confirmed nothing.
    return [marker] * len(outcomes) if isinstance(marker, bytes) else outcomes


async def _call(connection: Connection, scripts: list[Command], replicas: int, asking: bool) -> list[Reply]:
    before: list[Command] = [("ASKING",)] if asking else []
    after: list[Command] = [("WAIT", replicas, REPLICA_MILLISECONDS)] if replicas else []
    replies = await connection.call(*before, *scripts, *after)
    outcomes = replies[len(before) : len(before) + len(scripts)]
    # A server that has become a replica refuses WAIT too, but its refusal of the batch says where to go.
    if replicas and any(map(_ran, outcomes)):
        _check_confirmation(replies[-1], replicas)
    return outcomes


def _ran(reply: Reply) -> bool:
    return isinstance(reply, list) and not isinstance(reply[-1], bytes)


def _check_confirmation(reached: int | ResponseError, replicas: int) -> None:
    if isinstance(reached, ResponseError):
        raise UnavailableError(f"Redis refused WAIT ({reached}): allow it, or add wait_replicas=0 to the URL")
    if reached < replicas:
        raise UnavailableError(f"Redis could confirm the write on only {reached} of {replicas} replica(s)")


def _pack(batch: Batch) -> list[bytes | int]:
    """The script's keys and its one argument. One string is far cheaper to send than an argument per operand."""
    keys: dict[bytes, int] = {}
    packed: list[bytes] = []
    for operations in batch:
        parts: list[bytes] = []
        for code, key, first, second, number in operations:
            if code == ADD or code == REMOVE:  # noqa: SIM109
                first = first[0] if number == 1 else b"".join([_length(len(member)) + member for member in first])
            index = keys.setdefault(key, len(keys) + 1)
            parts += (_header(code, index, number, len(first)), first, _length(len(second)), second)
        transaction = b"".join(parts)
        packed += (_length(len(transaction)), transaction)
    return [len(keys), *keys, b"".join(packed)]
