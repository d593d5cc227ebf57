import inspect
import json
import socket
import subprocess
import sys
import time

import httpx
import numpy as np
import pytest

from denband import AsyncClient, Client, InvalidInputError
from denband.errors import AccessDeniedError, NotFoundError, UnavailableError


@pytest.fixture(params=[Client, AsyncClient])
async def connect(request):
    """Makes clients of each kind whose calls are all awaited."""
    opened = []

    class Awaited:
        def __init__(self, *args, **options):
            self.client = request.param(*args, **options)
            opened.append(self)

        def __getattr__(self, name):
            async def call(*args, **kwargs):
                result = getattr(self.client, name)(*args, **kwargs)
                return await result if inspect.isawaitable(result) else result

            return call

    yield Awaited
    for client in opened:
        await (client.close() if request.param is Client else client.aclose())


async def test_a_whole_round_is_typed(connect, replica, placement):
    client, where = connect(replica.url, timeout=20), {"placement": placement, "group": "../a b"}
    await client.register_items(placement, {"a": np.array([0.1, 0.9]), 7: [0.7, 0.2]})
    answer = await client.recommend(["a", 7], deferred=True, **where)
    assert (answer.recorded, {ranked.id for ranked in answer.ranking}) == (True, {"a", "7"})
    assert (await client.shown(answer.decision_id)).status == "accepted"
    assert (await client.feedback(answer.decision_id, np.float64(1), wait=True)).status == "learned"
    assert (await client.feedback_many([{"decision_id": answer.decision_id, "reward": 0}]))[0].status == "duplicate"
    assert (await client.group("../a b", placement))["learned"] == (await client.groups(placement))["total"] == 1
    assert await client.configure(placement, epsilon=0.5) == await client.settings(placement)
    await client.delete_item(placement, 7)
    await client.forget("../a b", placement)
    with pytest.raises(NotFoundError):
        await client.group("../a b", placement)


async def test_the_callers_mistakes_are_raised_not_hidden_by_the_fallback(connect, replica):
    client = connect(replica.url, timeout=20)
    with pytest.raises(InvalidInputError, match="repeats") as raised:
        await client.recommend(["a", "a"])
    assert raised.value.field == "candidates[1].id"
    with pytest.raises(InvalidInputError, match="finite"):
        await client.recommend([{"id": "a", "features": {"price": float("nan")}}])
    with pytest.raises(InvalidInputError, match="http://"):
        Client("127.0.0.1:1")
    with pytest.raises(AccessDeniedError):
        await connect(transport=httpx.MockTransport(lambda _: httpx.Response(401))).recommend(["a"])


async def test_a_retry_after_a_lost_answer_records_nothing_new(connect, http, placement):
    sent = []

    def lose_the_first_answer(request):
        sent.append(http.post(request.url.path, json=json.loads(request.content)).json())
        if len(sent) == 1:
            raise httpx.ReadError("lost")
        return httpx.Response(200, json=sent[-1])

    client = connect(transport=httpx.MockTransport(lose_the_first_answer), timeout=20)
    answer = await client.recommend(list("abcdefgh"), placement=placement)
    assert [each["arm"] for each in sent] == [answer.arm] * 2
    assert http.get("/groups/default", params={"placement": placement}).json()["decisions"] == 1


async def test_a_silent_service_gives_the_callers_own_choice(connect):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = connect(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05, other_timeout=0.05)
        answer = await client.recommend([{"id": 1}, "b", "c"], count=2)
        assert (answer.arms, answer.mode, answer.recorded) == (["1", "b"], "fallback", False)
        assert (await client.recommend(["a", "b"], logged={"arm": "b"})).arm == "b"
        assert (await client.feedback(answer.decision_id, 1)).status == "ignored"
        with pytest.raises(UnavailableError):
            await client.feedback("real", 1)


async def test_a_reward_is_retried_for_longer_than_a_page_could_wait(connect):
    back_at = time.monotonic() + 1.2

    def restarting(request):
        if time.monotonic() < back_at:
            raise httpx.ConnectError("refused")
        return httpx.Response(202, json={"status": "accepted"})

    assert (await connect(transport=httpx.MockTransport(restarting)).feedback("a", 1)).status == "accepted"


async def test_only_calls_that_are_safe_to_repeat_are_retried(connect):
    paths = []
    failing = httpx.MockTransport(lambda request: paths.append(request.url.path) or httpx.Response(503))
    client = connect(transport=failing, retries=1)
    for call in (client.feedback("a", 1), client.forget_placement("home")):
        with pytest.raises(UnavailableError):
            await call
    assert paths == ["/feedback", "/feedback", "/placements/home"]


@pytest.mark.parametrize(
    "code", ["from denband import Client", "from denband.cli import main; main(['--help'], standalone_mode=False)"]
)
def test_the_client_and_the_help_do_not_load_numpy(code):
    subprocess.run(
        [sys.executable, "-c", f"import sys; {code}; assert 'numpy' not in sys.modules"],
        check=True,
        capture_output=True,
    )
