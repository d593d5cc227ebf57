import signal
import socket

from loadtest.servers.processes import Replica, eventually
from tests.support.shop import Shop


def test_sigterm_finishes_the_request_in_hand(tmp_path):
    with Replica(tmp_path) as replica, socket.create_connection(("127.0.0.1", replica.port)) as connection:
        with replica.http() as http:
            body = b'{"decision_id": "%b", "reward": 1}' % Shop(http, "home").recommend()["decision_id"].encode()
        head = b"POST /feedback HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
        connection.sendall(head + b"expect: 100-continue\r\ncontent-length: %d\r\n\r\n" % len(body))
        answers = connection.makefile("rb")
        assert b" 100 " in answers.readline()
        replica.send(signal.SIGTERM)
        eventually(lambda: not replica.is_ready())
        connection.sendall(body)
        with answers:
            assert b'"accepted"' in answers.read()
        replica.process.wait(30)
        assert "shutdown complete" in replica.log.read_text()
