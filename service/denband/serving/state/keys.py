"""Where everything is kept. All of a group's keys share a partition's tag, so one transaction can cover them."""

from base64 import urlsafe_b64encode
from binascii import crc_hqx
from functools import lru_cache
from hashlib import blake2b
from itertools import count

PARTITIONS = 32
CLUSTER_SLOTS = 16_384
PLACEMENT_ID_BYTES = 6
GROUP_ID_BYTES = 15


def _prefix(partition: int) -> bytes:
    """A tag whose cluster slot lies in this partition's share of the range, so that shards get equal parts."""
    tags = (b"%d" % number for number in count())
    tag = next(tag for tag in tags if crc_hqx(tag, 0) % CLUSTER_SLOTS * PARTITIONS // CLUSTER_SLOTS == partition)
    return b"denband:{%s}:" % tag


PREFIXES = [_prefix(partition) for partition in range(PARTITIONS)]

REGISTRY = PREFIXES[0] + b"registry"
REGISTRY_STAMP = PREFIXES[0] + b"registry-stamp"
WORKERS = PREFIXES[0] + b"workers"
ITEM_CHANGES = PREFIXES[0] + b"item-changes"
TICKETS = b"denband:{*}:ticket:*"
METRICS_ROSTER = PREFIXES[0] + b"metrics-roster"
METRICS_REPORTS = PREFIXES[0] + b"metrics-reports"
# Each partition's groups that a learner should visit, by time; and its groups' summaries.
AGENDAS = [prefix + b"agenda" for prefix in PREFIXES]
SUMMARIES = [prefix + b"summaries" for prefix in PREFIXES]


def placement_id(placement: str) -> bytes:
    return blake2b(placement.encode(), digest_size=PLACEMENT_ID_BYTES).digest()


def items(placement: bytes) -> bytes:
    return PREFIXES[0] + b"items:" + urlsafe_b64encode(placement)


def ticket(decision_id: str) -> bytes:
    digest = blake2b(decision_id.encode(), digest_size=18).digest()
    return PREFIXES[digest[0] % PARTITIONS] + b"ticket:" + urlsafe_b64encode(digest)


def appointment(group: bytes, time: float) -> bytes:
    """An agenda's member. Time 0 means at once, and adding that again changes nothing."""
    return int(time * 1000).to_bytes(6) + group


class GroupKeys:
    """One group's id and keys."""

    __slots__ = ("_stem", "agenda", "answers", "birth", "decisions", "id", "partition", "placement", "wake")

    def __init__(self, group: bytes) -> None:
        self.id = group
        self.placement = group[:PLACEMENT_ID_BYTES]
        self.partition = group[-1] % PARTITIONS
        self.agenda = AGENDAS[self.partition]
        self.wake = (appointment(group, 0),)
        self._stem = PREFIXES[self.partition] + urlsafe_b64encode(group)
        self.birth = self._stem + b":birth"
        self.decisions = self._stem + b":decisions"
        self.answers = self._stem + b":answers"

    @property
    def summaries(self) -> bytes:
        return SUMMARIES[self.partition]

    @property
    def ledger(self) -> bytes:
        return self._stem + b":ledger"

    @property
    def log(self) -> bytes:
        return self._stem + b":log"

    @property
    def checkpoint(self) -> bytes:
        return self._stem + b":checkpoint"

    @property
    def shelf(self) -> bytes:
        return self._stem + b":shelf"

    @property
    def scorer(self) -> bytes:
        return self._stem + b":scorer"

    @property
    def changes(self) -> bytes:
        return self._stem + b":changes"

    @property
    def tally(self) -> bytes:
        return self._stem + b":tally"

    @property
    def values(self) -> tuple[bytes, ...]:
        return self.birth, self.ledger, self.checkpoint, self.shelf, self.changes, self.tally

    @property
    def sets(self) -> tuple[bytes, ...]:
        return self.decisions, self.answers, self.log, self.scorer

    def filed(self, decision: bytes) -> bytes:
        """Marks that a decision with a caller's own id has reached the group. It expires with the ticket."""
        return self._stem + b":filed:" + urlsafe_b64encode(decision)


group_keys = lru_cache(maxsize=32_768)(GroupKeys)


@lru_cache(maxsize=32_768)
def keys_named(placement: str, group: str) -> GroupKeys:
    digest = blake2b(group.encode(), digest_size=GROUP_ID_BYTES - PLACEMENT_ID_BYTES).digest()
    return group_keys(placement_id(placement) + digest)
