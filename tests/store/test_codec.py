import numpy as np
import pytest

from denband.errors import UnreadableStateError
from denband.store import codec


def test_arrays_come_back_equal_and_writable():
    arrays = {"wide": np.arange(6.0).reshape(2, 3).T, "empty": np.zeros((0, 4), np.float32), "flags": np.array([True])}
    decoded = codec.decode(codec.encode(arrays), dict)
    for name, array in arrays.items():
        np.testing.assert_array_equal(decoded[name], array, strict=True)
        assert decoded[name].flags.writeable


def test_every_flipped_byte_is_noticed():
    stored = codec.encode({"weights": np.ones(3)})
    for position in range(len(stored)):
        damaged = stored[:position] + bytes([stored[position] ^ 0x10]) + stored[position + 1 :]
        with pytest.raises(UnreadableStateError):
            codec.decode(damaged, dict)


def test_a_newer_format_is_refused_by_its_number():
    stored = codec.encode({})
    with pytest.raises(UnreadableStateError, match="format version 7"):
        codec.decode(stored[:2] + b"\x07" + stored[3:], dict)
