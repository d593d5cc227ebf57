import socket


def test_a_response_with_no_body_is_not_held_back(http, replica):
    assert http.head("/openapi.json").status_code == 200
    with socket.create_connection(("127.0.0.1", replica.port), timeout=20) as connection:
        connection.sendall(b"HEAD /openapi.json HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        assert connection.recv(4096).startswith(b"HTTP/1.1 200")
