from denband.serving.state import keys as layout
from denband.store import codec
from loadtest.servers.processes import Replica


def test_state_from_a_newer_version_stops_the_start_in_one_line(tmp_path, own_redis):
    stored = codec.encode([])
    newer = stored[:2] + bytes([codec.FORMAT_VERSION + 1]) + stored[3:]
    own_redis.call("MSET", layout.REGISTRY, newer, layout.REGISTRY_STAMP, b"stamp")
    replica = Replica(tmp_path, own_redis.url).launch()
    try:
        assert replica.process.wait(200) != 0
    finally:
        replica.stop()
    assert f"format version {codec.FORMAT_VERSION + 1}" in replica.log.read_text()
    assert "Traceback" not in replica.log.read_text()
    assert own_redis.call("GET", layout.REGISTRY) == newer
