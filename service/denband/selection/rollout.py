"""Which side of a rollout a request is on."""

from hashlib import blake2b
from random import Random

from denband.selection.evidence import BUCKETS


def hash_user(salt: bytes, placement: str, user: str | int) -> int:
    """64 bits that are always the same for a user in a placement, and say nothing of who it is."""
    text = f"{len(placement)}:{placement}{user}".encode()
    return int.from_bytes(blake2b(text, key=salt, digest_size=8).digest())


def assign(user: int | None, rollout: float, rng: Random) -> tuple[bool, int]:
    """Whether the bandit decides for this hashed user, and the user's bucket. An unknown user is drawn at random."""
    # The high bits fix a user's place in the queue for the rollout; the low bits, independently, the bucket.
    bits = rng.getrandbits(64) if user is None else user % 2**64
    return bits < rollout * 2**64, bits % BUCKETS
