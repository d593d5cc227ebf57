"""Compressed request bodies."""

import zlib

from denband import limits
from denband.api.problems import RefusedError
from denband.serving import pacing

# In microseconds.
_INFLATED_BYTE_COST = 0.005
_MOST_INLINE_BYTES = int(pacing.MOST_INLINE_COST / _INFLATED_BYTE_COST)
# zlib then tells gzip from deflate by the header.
_EITHER_FORMAT = 32 + zlib.MAX_WBITS
_READABLE = {b"gzip", b"x-gzip", b"deflate"}
_UNREADABLE = {b"br", b"zstd", b"compress", b"x-compress", b"dcb", b"dcz", b"aes128gcm", b"exi", b"pack200-gzip"}


async def decompressed(body: bytes, encoding: bytes) -> bytes:
    """It stops one byte past the limit on bodies, however much more there would be."""
    # Some clients put their charset in this header. A word that names no compression leaves the body as it is.
    words = [word.strip() for word in encoding.lower().split(b",")]
    codings = [word for word in words if word in _READABLE or word in _UNREADABLE]
    if not codings:
        return body
    if len(codings) > 1 or codings[0] in _UNREADABLE:
        raise RefusedError(415, "must be gzip or deflate, or be left out", "Content-Encoding")
    if len(body) <= _MOST_INLINE_BYTES and len(short := _inflated(body, _MOST_INLINE_BYTES)) <= _MOST_INLINE_BYTES:
        return short
    return await pacing.run(limits.BODY_BYTES * _INFLATED_BYTE_COST, _inflated, body, limits.BODY_BYTES)


def _inflated(body: bytes, most: int) -> bytes:
    inflater = zlib.decompressobj(_EITHER_FORMAT)
    try:
        inflated = inflater.decompress(body, most + 1)
    except zlib.error as error:
        raise RefusedError(400, f"is not compressed as Content-Encoding says ({error})", "body") from None
    if len(inflated) <= most and not inflater.eof:
        raise RefusedError(400, "ends in the middle of its compressed data", "body")
    if inflater.unused_data:
        raise RefusedError(400, "goes on after the end of its compressed data", "body")
    return inflated
