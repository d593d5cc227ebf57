"""A log as the batches that `POST /placements/{name}/history` takes."""

from collections.abc import Callable, Iterator
from typing import Any

from denband import limits
from denband.errors import DenbandError
from denband.features.offer import unpack
from denband.logs.log import Log

# A stored number takes 4 bytes, and up to 24 as JSON.
_PACKED_BYTES = limits.BODY_BYTES // 16
_DECISIONS = limits.BATCH // 4


def teach(log: Log, send: Callable[[list[dict[str, Any]]], object], progress: Callable[[float], object]) -> None:
    sent = 0
    for batch in history(log):
        try:
            send(batch)
        except DenbandError as error:
            raise DenbandError(f"the warm start stopped after {sent:,} decisions: {error}") from error
        sent += len(batch)
        progress(log.source.share_read)


def history(log: Log) -> Iterator[list[dict[str, Any]]]:
    batch, size = [], 0
    for event in log:
        packed = [event.offer.pack(arm) for arm in event.shown]
        arms = list(map(unpack, packed))
        # A slot is given by its place in the list, so the slots above are filled with arms that teach nothing.
        above = [arm for place, arm in enumerate(event.offer.ids) if place not in event.shown][: event.first_slot]
        batch.append(
            {
                "group": event.group,
                "candidates": [*above, *({"id": arm, "features": features} for arm, features, _ in arms)],
                "context": arms[0][2],
                "rewards": [None] * event.first_slot + event.rewards,
            }
        )
        size += sum(map(len, packed)) + sum(map(len, above)) + len(event.group)
        if len(batch) == _DECISIONS or size >= _PACKED_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
