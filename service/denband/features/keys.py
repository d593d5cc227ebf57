"""64-bit keys for ids, features and their crosses, the same in every process."""

from collections.abc import Sequence
from functools import partial
from hashlib import blake2b
from sys import getsizeof

import numpy as np
from numpy.typing import NDArray

from denband.compiled import compiled
from denband.features.memo import Memo

Keys = NDArray[np.uint64]

_BLANK_HASH = blake2b(digest_size=8)


def digest(text: str, within: bytes = b"") -> bytes:
    """`within` is another digest, whose namespace the text belongs to."""
    return blake2b(text.encode(), digest_size=8, salt=within).digest()


def _id_digest(arm: str) -> bytes:
    """`digest` with no namespace. Copying a blank hash takes half as long as making one."""
    hashed = _BLANK_HASH.copy()
    hashed.update(arm.encode())
    return hashed.digest()


_digests = partial(map, _id_digest)
_identities = Memo(_id_digest, lambda arm, _: 100 + getsizeof(arm), 4 * 2**20)


def identities(ids: Sequence[str]) -> Keys:
    return np.frombuffer(b"".join(_identities.each(ids, _digests)), "<u8")


def identity(arm: str) -> Keys:
    """`identities` of one id."""
    return np.frombuffer(_identities.get(arm) or _id_digest(arm), "<u8")


@compiled()
def mix(first: int | np.unsignedinteger, second: int | np.unsignedinteger) -> np.uint64:
    """One key from two, by the SplitMix64 finaliser."""
    key = np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))
