"""When feedback could last be taken, and the times before that at which it could not."""

import asyncio
import time

from msgspec import Struct

from denband.errors import UnreadableStateError
from denband.serving.state.keys import HEARTBEAT, OUTAGES, PROBES
from denband.store import codec
from denband.store import operations as op
from denband.store.interface import Store

MOST_OUTAGES = 200
# Outages that are closer than this are one, since a caller may have had no time to retry between them.
LEAST_SECONDS_APART = 5.0
PROBE_LIFETIME_SECONDS = 60


class Outage(Struct, array_like=True, frozen=True):
    start: float
    end: float
    # The longest time within it in which no feedback at all was taken. In the rest, some got through.
    longest_gap: float


class Uptime(Struct, frozen=True):
    # None if no worker has ever used this store.
    last_beat: float | None = None
    # In order, and without overlap.
    outages: list[Outage] = []
    stored_beat: bytes | None = None


async def read(store: Store) -> Uptime:
    stored_beat, stored_outages = await store.read(op.get(HEARTBEAT), op.get(OUTAGES))
    try:
        last_beat = codec.decode(stored_beat, float) if stored_beat else None
        outages = codec.decode(stored_outages, list[Outage]) if stored_outages else []
    except UnreadableStateError:
        # Damage here must not stop every group. It counts as one long outage, and recording that mends it.
        return Uptime(0.0, [], stored_beat)
    return Uptime(last_beat, outages, stored_beat)


async def probe(store: Store) -> None:
    """Write to every partition as a reward would, and so make all earlier writes durable too."""
    writes = (store.run([op.put(key, b"1", PROBE_LIFETIME_SECONDS)], durable=True) for key in PROBES)
    await asyncio.gather(*writes)


async def beat(store: Store, known: Uptime, outage_since: float | None) -> Uptime | None:
    """Record that feedback can be taken now and, with `outage_since`, that it could not from then until now.

    None if another worker has beaten since `known` was read.
    """
    now, outages = time.time(), known.outages
    stored_beat = codec.encode(now)
    transaction = [op.require_value(HEARTBEAT, known.stored_beat), op.put(HEARTBEAT, stored_beat)]
    if outage_since is not None:
        outages = ending_with(outages, Outage(outage_since, now, max(now - (known.last_beat or 0), 0)))
        transaction.append(op.put(OUTAGES, codec.encode(outages)))
    return None if await store.run(transaction) is None else Uptime(now, outages, stored_beat)


async def declare(store: Store, since: float) -> None:
    """Declare an outage, by setting the last beat back. The next beat records and ends it."""
    await store.run([op.put(HEARTBEAT, codec.encode(since))])


def ending_with(outages: list[Outage], last: Outage) -> list[Outage]:
    earlier = [outage for outage in outages if outage.end + LEAST_SECONDS_APART < last.start]
    parts = [*outages[len(earlier) :], last]
    merged = Outage(min(part.start for part in parts), last.end, max(part.longest_gap for part in parts))
    return [*earlier, merged][-MOST_OUTAGES:]
