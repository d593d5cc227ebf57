"""What other people's HTTP clients send: requests to switch protocols, compressed bodies and lists of objects."""

import gzip
import json
import socket
import subprocess
import zlib
from http.client import HTTPResponse, parse_headers

import pytest

from denband import limits
from denband.api import server
from denband.api.admission import MOST_BUFFERED_BYTES, Admission
from denband.api.config import CONFIG_VARIABLE, Config
from denband.api.problems import RefusedError
from denband.client.fallback import fallback
from denband.features.item import Item
from denband.library.recommender import Recommender
from tests.support.programs import program

JSON = {"Content-Type": "application/json"}
GZIP = JSON | {"Content-Encoding": "gzip"}
UPGRADE = (
    b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"
)


def page(placement, arm="a"):
    return json.dumps({"placement": placement, "candidates": [arm]}).encode()


def answer_on(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


@pytest.fixture
def connection(replica):
    with socket.create_connection(("127.0.0.1", replica.port), timeout=30) as opened:
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield opened


def test_curl_asking_for_http2_is_answered_over_http1(replica, placement):
    command = [program("curl"), "-sS", "--noproxy", "*", "--http2", "-i", "--json", page(placement)]
    printed = subprocess.check_output([*command, f"{replica.url}/recommend"], text=True)
    assert printed.startswith("HTTP/1.1 200")


def test_a_request_to_switch_keeps_its_body_however_that_arrives(connection, placement):
    body = page(placement)
    whole = UPGRADE + b"Content-Length: %d\r\n\r\n" % len(body)
    chunked = UPGRADE + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    for pieces in ([whole + body], [whole, body], [bytes([byte]) for byte in whole + body], [chunked]):
        for piece in pieces:
            connection.sendall(piece)
        status, content = answer_on(connection)
        assert (status, json.loads(content)["arm"]) == (200, "a")


def test_requests_to_switch_may_follow_each_other_unanswered(connection, placement):
    head = UPGRADE + b"Content-Length: %d\r\n\r\n" % len(page(placement))
    last = head.replace(b"Connection: ", b"Connection: close, ")
    connection.sendall(head + page(placement, "a") + last + page(placement, "b"))
    with connection.makefile("rb") as answers:
        first, second = answers.read().split(b"HTTP/1.1 200")[1:]
    assert b'"arm":"a"' in first
    assert b'"arm":"b"' in second


@pytest.mark.parametrize("head", [b"CONNECT localhost:1 HTTP/1.1\r\n", UPGRADE + b"Content-Length: x\r\n"])
def test_what_cannot_be_answered_gets_400(connection, head):
    connection.sendall(head + b"\r\n")
    assert answer_on(connection)[0] == 400


def test_idle_connections_outlast_those_of_load_balancers(monkeypatch, tmp_path):
    options = {}
    monkeypatch.setenv(CONFIG_VARIABLE, "")
    monkeypatch.setattr(server.uvicorn, "run", lambda app, **given: options.update(given))
    server.serve(Config(data_dir=tmp_path), "127.0.0.1", 0, 1)
    assert options["timeout_keep_alive"] > 4_000


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("Deflate", zlib.compress)])
def test_every_route_reads_a_compressed_body_as_it_does_a_plain_one(http, placement, encoding, compress):
    """An unknown field is named only if the body was read, and changes nothing."""
    body, tried = b'{"nonsense": 1}', 0
    for path, operations in http.get("/openapi.json").json()["paths"].items():
        for method in (method for method, operation in operations.items() if "requestBody" in operation):
            url = path.replace("{name}", placement)
            plain = http.request(method, url, content=body, headers=JSON)
            packed = http.request(method, url, content=compress(body), headers=JSON | {"Content-Encoding": encoding})
            assert (packed.status_code, packed.json()) == (422, plain.json())
            tried += 1
    assert tried >= 6


@pytest.mark.parametrize("size", [0, 500_000, limits.BODY_BYTES])
def test_a_compressed_page_is_answered_up_to_the_limit(http, placement, size):
    assert (
        http.post("/recommend", content=gzip.compress(page(placement).ljust(size)), headers=GZIP).json()["arm"] == "a"
    )


@pytest.mark.parametrize(("encoding", "compress"), [("UTF-8", bytes), ("latin1", bytes), ("utf8, gzip", gzip.compress)])
def test_a_charset_in_the_place_of_an_encoding_is_passed_over(http, placement, encoding, compress):
    response = http.post("/recommend", content=compress(page(placement)), headers=JSON | {"Content-Encoding": encoding})
    assert response.json()["arm"] == "a"


def test_a_query_parameter_with_two_values_is_refused(http, placement):
    response = http.get("/export", params={"placement": placement, "group": ["us", "uk"]})
    assert (response.status_code, response.json()["field"]) == (422, "group")


@pytest.mark.parametrize(
    ("body", "encoding", "status", "cause"),
    [
        (b"{}", "br", 415, "must be gzip or deflate"),
        (gzip.compress(b"{}", mtime=0), "gzip, gzip", 415, "must be gzip or deflate"),
        (b"{}", "gzip", 400, "is not compressed"),
        (gzip.compress(b"{}", mtime=0), "identity", 415, "is gzipped"),
        (gzip.compress(b"{}", mtime=0)[:-1], "gzip", 400, "ends in the middle"),
        (gzip.compress(b"{}", mtime=0) * 2, "gzip", 400, "goes on after"),
    ],
    ids=["unknown", "layered", "plain", "unannounced", "cut", "twice"],
)
def test_a_body_that_is_not_compressed_as_announced_is_refused(http, body, encoding, status, cause):
    response = http.post("/feedback", content=body, headers=JSON | {"Content-Encoding": encoding})
    assert response.status_code == status
    assert cause in response.json()["detail"]


async def test_a_bomb_is_refused_at_the_limit_and_inflated_bodies_count_as_buffered():
    async def admit(body):
        async def receive():
            return {"type": "http.request", "body": body}

        return await admission.admit("/recommend", {b"content-encoding": b"gzip"}, receive)

    admission, packer = Admission(), zlib.compressobj(wbits=31)
    first, further = (packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    # Ten gigabytes, and damage at the end that would give a 400 if it were reached.
    with pytest.raises(RefusedError, match="larger than the limit"):
        await admit(first + further * 10_000 + b"\xff" * 9)
    largest = gzip.compress(bytes(limits.BODY_BYTES))
    held = [(await admit(largest))[1] for _ in range(MOST_BUFFERED_BYTES // limits.BODY_BYTES)]
    with pytest.raises(RefusedError, match="overloaded"):
        await admit(largest)
    admission.release(held[0])
    await admit(largest)


LISTED = [{"taste": "salty", "size": {"length": 3}}, {"size": [{"width": 2}], "look": [0.5] * 80, "taste": None}]
MERGED = {"taste": "salty", "size": {"length": 3, "width": 2}, "look": [0.5] * 80}


def test_a_list_of_objects_is_the_same_as_the_one_object():
    assert Item.of(LISTED, "") == Item.of(MERGED, "")
    assert Item.of({"user": LISTED}, "") == Item.of({"user": MERGED}, "")


def test_lists_of_objects_are_taken_wherever_features_are(shop):
    path = f"/placements/{shop.placement}"
    shop.http.put(f"{path}/items", json={"items": {"soup": LISTED}}).raise_for_status()
    history = {"decisions": [{"candidates": [{"id": "pasta", "features": LISTED}], "context": LISTED, "rewards": [1]}]}
    shop.http.post(f"{path}/history", json=history).raise_for_status()
    decision = shop.recommend([{"id": "pasta", "features": LISTED}, "soup"], context=LISTED, distinct="size.width")
    assert shop.reward(decision, 1, wait=True) == "learned"
    exported = shop.http.get("/export", params={"placement": shop.placement}).text.splitlines()
    assert [json.loads(line)["context"] for line in exported] == [MERGED] * 2


def test_the_library_and_the_fallback_read_lists_of_objects():
    candidates = [{"id": arm, "features": [{"n": 1}, {"brand": brand}]} for arm, brand in ("ax", "bx", "cy")]
    assert fallback({"candidates": candidates, "count": 2, "distinct": "brand"}).arms == ["a", "c"]
    assert "c" in Recommender(seed=0).recommend(candidates, context=LISTED, count=2, distinct="brand").arms


@pytest.mark.parametrize(
    ("features", "field", "cause"),
    [
        ([{"a": 1}, {"a": 2}], ".a", "given twice"),
        ([{"a": {"b": 1}}, {"a": 2}], ".a", "given twice"),
        ([{"a": 1}, {"a": {"b": 1}}], ".a", "given twice"),
        ({"cart": [{"sku": 1}, {"sku": 2}]}, ".cart.sku", "given twice"),
        ([{"a": 1}, 2], "[1]", "must be an object"),
        ([{}] * (limits.FEATURES + 1), "", "lists more than"),
    ],
)
def test_objects_that_cannot_be_merged_whole_are_refused(http, placement, features, field, cause):
    body = {"placement": placement, "candidates": [{"id": "a", "features": features}]}
    problem = http.post("/recommend", json=body).json()
    assert problem["field"] == "candidates[0].features" + field
    assert cause in problem["detail"]


def test_answers_have_the_same_head_whether_or_not_the_connection_closes(connection, placement):
    body = page(placement)
    head = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    request = head + b"%bContent-Length: %d\r\n\r\n%b"
    # They are pipelined, so the second is begun only if the first is known to be complete.
    connection.sendall(b"".join(request % (last, len(body), body) for last in (b"", b"Connection: close\r\n")))
    with connection.makefile("rb") as answers:
        names = []
        for _ in range(2):
            assert answers.readline() == b"HTTP/1.1 200 OK\r\n"
            headers = parse_headers(answers)
            assert json.loads(answers.read(int(headers["content-length"])))["arm"] == "a"
            names.append(headers.keys())
        assert answers.read() == b""
    assert names == [["date", "content-type", "content-length"], [*names[0], "connection"]]
