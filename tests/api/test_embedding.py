"""The app under a prefix, in another app, and with users' own middleware and routes."""

import re
import subprocess
import sys
from contextlib import contextmanager
from typing import Annotated
from urllib.parse import quote, urljoin

import httpx
import pytest
from fastapi import Body, FastAPI, HTTPException, Request, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.testclient import TestClient
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.websockets import WebSocketDisconnect

from denband.api.app import create_app
from denband.api.config import Config
from denband.client import Client
from denband.errors import ConflictError, UnreadableStateError
from loadtest.servers.processes import eventually

KEYS = {"api_key": "serves", "read_key": "reads", "admin_key": "administers"}
OFFER = {"candidates": ["a", "b"]}
PREFIX = "/shop/bandit"
SITE = "https://shop.example"


def bearer(role):
    return {"authorization": f"Bearer {KEYS[f'{role}_key']}"}


def mounted(app):
    outer = FastAPI()
    outer.mount(PREFIX, app)
    return TestClient(outer, f"http://testserver{PREFIX}")


def mounted_twice(app):
    return TestClient(Starlette(routes=[Mount("/shop", routes=[Mount("/bandit", app)])]), f"http://testserver{PREFIX}")


def behind_root_path(app):
    return TestClient(app, f"http://testserver{PREFIX}", root_path=PREFIX)


def behind_stripping_proxy(app):
    app.root_path = PREFIX
    return TestClient(app)


@pytest.fixture(params=[TestClient, mounted, mounted_twice, behind_root_path, behind_stripping_proxy])
def serve(request, tmp_path):
    @contextmanager
    def serving(**keys):
        with request.param(create_app(Config(data_dir=tmp_path, **keys))) as http:
            yield http

    return serving


@pytest.fixture
def app(tmp_path):
    return create_app(Config(data_dir=tmp_path))


@pytest.fixture
def keyed_app(tmp_path):
    return create_app(Config(data_dir=tmp_path, **KEYS))


def send_pair(http, wait=False, **fields):
    decision = http.post("/recommend", json=OFFER | fields).json()
    receipt = http.post("/feedback", params={"wait": wait}, json={"decision_id": decision["decision_id"], "reward": 1})
    assert (receipt.status_code, receipt.json()["status"]) == (202, "learned" if wait else "accepted")


def test_rewards_are_learned_in_the_background_counted_and_kept(serve):
    with serve() as http:
        send_pair(http)
        eventually(lambda: http.get("/groups/default").json()["learned"] == 1)
        http.post("/recommend", json=OFFER | {"decision_id": "seen", "deferred": True, "group": "other"})
        assert http.post("/shown", json={"decision_id": "seen"}).json()["status"] == "accepted"
        assert 'denband_requests_total{code="200",route="/recommend"} 2.0' in http.get("/metrics").text
        send_pair(http)
    with serve() as http:
        eventually(lambda: http.get("/groups/default").json()["learned"] == 2)


def test_names_keep_their_escaped_characters(serve):
    with serve() as http:
        for name in ("a/b", "a/repair", "/", "100%", "a%2Fb", "é ?#"):
            send_pair(http, group=name)
            assert http.get(f"/groups/{quote(name, safe='')}").json()["group"] == name
        assert http.patch("/placements/a%2Fitems%2Fb", json={"rollout": 0.5}).status_code == 200
        assert http.get("/placements").json()["a/items/b"]["rollout"] == 0.5
        assert http.patch("/placements/home/", json={"rollout": 0.5}).status_code == 404


def test_keys_hold_however_a_path_is_spelt(serve):
    with serve(**KEYS) as http:
        assert http.post("/recommend", json=OFFER, headers=bearer("api")).status_code == 200
        assert http.post("/%72ecommend", json=OFFER).status_code == 401
        assert http.get("/groups", headers=bearer("api")).status_code == 403
        assert http.get("/metrics", headers=bearer("read")).status_code == 200
        assert http.get("/export", headers=bearer("admin")).status_code == 200
        for path in ("/export", "/%65xport", "/export/", "/static/..%2Fexport", "/healthz%2F..%2Fexport"):
            for method in ("GET", "HEAD"):
                assert http.request(method, path, headers=bearer("read")).status_code in (403, 404), path
        for path in ("/", "/docs", "/openapi.json", "/static/main.js", "/healthz", "/readyz"):
            assert http.get(path).status_code == http.head(path).status_code == 200, path


def test_unknown_routes_and_methods_get_problems(serve):
    with serve() as http:
        for path, status in (
            ("/nowhere", 404),
            ("/static/nothing", 404),
            ("/recommend", 405),
            ("/groups?limit=0", 422),
        ):
            response = http.get(path)
            assert (response.headers["content-type"], response.json()["status"]) == ("application/problem+json", status)


@pytest.mark.parametrize("client", [mounted, behind_root_path])
@pytest.mark.parametrize("ending", ["", "/"])
def test_the_status_page_and_the_document_point_into_the_prefix(app, client, ending):
    address = f"http://testserver{PREFIX}{ending}"
    with client(app) as http:
        links = re.findall(r'(?:href|src)="([^"]+)"', http.get(address).text)
        assert len(links) > 4
        for link in links:
            assert not link.startswith("/")
            assert urljoin(address, link).startswith(f"http://testserver{PREFIX}/")
            assert http.get(urljoin(address, link)).status_code == 200
        assert http.get("/openapi.json").json()["servers"] == [{"url": PREFIX}]


def test_a_mounted_app_closes_its_store_when_the_event_loop_ends(app, tmp_path):
    with mounted(app) as http:
        send_pair(http)
        assert list(tmp_path.glob("*-wal"))
    assert not list(tmp_path.glob("*-wal"))


@pytest.mark.parametrize("on_redis", [False, True])
def test_a_client_with_a_new_event_loop_for_each_request_loses_nothing(request, tmp_path, on_redis):
    url = request.getfixturevalue("own_redis").url if on_redis else None
    http = TestClient(create_app(Config(redis_url=url, data_dir=tmp_path, store_patience_ms=2000)))
    for _ in range(10):
        send_pair(http)
    send_pair(http, wait=True)
    assert http.get("/groups/default").json()["learned"] == 11


def test_a_mounted_app_that_could_not_start_says_why_and_tries_again(tmp_path):
    obstacle = tmp_path / "data"
    obstacle.touch()
    with mounted(create_app(Config(data_dir=obstacle))) as http:
        refusal = http.post("/recommend", json=OFFER).json()
        assert refusal["status"] == 503
        assert str(obstacle) in refusal["detail"]
        obstacle.unlink()
        send_pair(http)


def test_the_default_app_has_compiled_the_learner_before_its_first_request(tmp_path):
    program = """
from fastapi.testclient import TestClient
from numba.core.event import install_recorder
from denband.api.app import create_app

app = create_app()
with install_recorder("numba:compiler_lock") as loading, TestClient(app) as http:
    http.post("/recommend", json={"candidates": ["a", "b"], "decision_id": "first"})
    http.post("/feedback?wait=true", json={"decision_id": "first", "reward": 1})
    print(http.get("/groups/default").json()["learned"], len(loading.buffer))
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.stdout.split() == ["1", "0"], result.stderr


def test_middleware_sees_the_serving_routes_and_their_refusals(keyed_app):
    seen = []

    def recording(inner):
        async def record(scope, receive, send):
            await inner(scope, receive, send)
            if scope["type"] == "http":
                seen.append(scope["route"].path)

        return record

    keyed_app.add_middleware(recording)
    keyed_app.add_middleware(GZipMiddleware, minimum_size=1)

    @keyed_app.middleware("http")
    async def measure(request: Request, call_next):
        size = len(await request.body())
        response = await call_next(request)
        response.headers["x-size"] = str(size)
        return response

    with TestClient(keyed_app, headers=bearer("api")) as http:
        response = http.post("/recommend", json=OFFER)
        assert response.headers["content-encoding"] == "gzip"
        assert response.headers["x-size"] == str(len(response.request.content))
        send_pair(http)
        refusal = http.post("/shown", headers=bearer("read"))
        assert (refusal.status_code, refusal.headers["x-size"]) == (403, "0")
    assert seen == ["/recommend", "/recommend", "/feedback", "/shown"]


@pytest.mark.parametrize("keys", [{}, KEYS], ids=["keyless", "keyed"])
def test_cors_middleware_lets_its_origins_in(tmp_path, keys):
    app = create_app(Config(data_dir=tmp_path, **keys))
    app.add_middleware(CORSMiddleware, allow_origins=[SITE], allow_methods=["POST"], allow_headers=["authorization"])
    with TestClient(app, headers={"origin": SITE}) as http:
        preflight = http.options("/recommend", headers={"access-control-request-method": "POST"})
        for response in (preflight, http.post("/recommend", json=OFFER, headers=bearer("api"))):
            assert (response.status_code, response.headers["access-control-allow-origin"]) == (200, SITE)
        stranger = http.post("/recommend", json=OFFER, headers={"origin": "https://other.example"})
        assert stranger.status_code == (401 if keys else 403)


def test_a_keyless_app_does_not_answer_on_a_network_address(app):
    with TestClient(app, "http://192.0.2.1") as http:
        for host in ("localhost", "testserver"):
            assert http.get("/groups", headers={"host": host}).status_code == 403


class Feedback(BaseModel):
    """A user's model, with the name of one of denband's."""

    stars: int


def add_routes(app):
    @app.post("/reviews/{title}")
    def review(title: str, feedback: Feedback):
        if feedback.stars > 5:
            raise HTTPException(418, {"most": 5})
        return {title: feedback.stars}

    @app.post("/notes")
    def note(text: Annotated[str, Body(media_type="text/plain")]):
        return text

    @app.get("/recommend")
    @app.head("/groups")
    def sharing_a_path():
        return "mine"

    @app.websocket("/echo")
    async def echo(socket: WebSocket):
        await socket.accept()
        await socket.send_text(await socket.receive_text())
        await socket.close()


def test_added_routes_behave_as_in_any_fastapi_app(app):
    plain = FastAPI()
    add_routes(plain)
    add_routes(app)
    with TestClient(app) as http:
        for body, status in (({"stars": 4}, 200), ({"stars": 6}, 418), ({"stars": "many"}, 422)):
            response = http.post("/reviews/caf%C3%A9", json=body)
            assert response.status_code == status
            assert response.json() == TestClient(plain).post("/reviews/caf%C3%A9", json=body).json()
        assert http.post("/notes", content="hello", headers={"content-type": "text/plain"}).json() == "hello"
        assert http.get("/recommend").json() == "mine"
        with http.websocket_connect("/echo") as socket:
            socket.send_text("hello")
            assert socket.receive_text() == "hello"


def test_added_routes_are_the_admins(keyed_app):
    add_routes(keyed_app)
    with TestClient(keyed_app) as http:
        for method, path in (
            ("POST", "/reviews/a"),
            ("GET", "/recommend"),
            ("HEAD", "/recommend"),
            ("HEAD", "/groups"),
        ):
            senders = ({}, bearer("api"), bearer("read"), bearer("admin"))
            statuses = [http.request(method, path, json={"stars": 1}, headers=each).status_code for each in senders]
            assert statuses == [401, 403, 403, 200], (method, path)
        with pytest.raises(WebSocketDisconnect), http.websocket_connect("/echo", headers=bearer("read")):
            pass
        with http.websocket_connect("/echo", headers=bearer("admin")) as socket:
            socket.send_text("hello")
            assert socket.receive_text() == "hello"


def test_the_document_keeps_users_models_apart_from_its_own(app):
    app.openapi()
    add_routes(app)
    document = app.openapi()
    assert document == app.openapi()
    schemas = document["components"]["schemas"]
    assert list(schemas["Feedback"]["properties"]) == ["stars"]
    assert "reward" in schemas["denband.Feedback"]["properties"]
    assert "#/components/schemas/denband.Feedback" in str(document["paths"]["/feedback"])
    assert set(re.findall(r"'\$ref': '([^']+)'", str(document))) <= {f"#/components/schemas/{name}" for name in schemas}


@pytest.mark.parametrize("kind", [ConflictError, UnreadableStateError])
def test_the_client_tells_the_errors_that_are_409_apart(app, kind):
    @app.get("/failing")
    def failing():
        raise kind("the cause")

    with TestClient(app) as http:
        response = http.get("/failing")
    assert response.status_code == 409
    transport = httpx.MockTransport(lambda request: httpx.Response(409, content=response.content))
    with Client(transport=transport) as client, pytest.raises(kind, match="the cause"):
        client.recommend(["a"])
