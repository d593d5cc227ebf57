"""Beyond loopback, a Redis that is set up to lose state is refused."""

import os

import pytest
from click.testing import CliRunner

from denband.api.config import CONFIG_VARIABLE, Config
from denband.cli import main
from denband.errors import UnavailableError
from denband.store import operations as op
from loadtest.servers import topologies
from loadtest.servers.processes import RedisServer, free_port
from tests.support.stores import KEY, opened, until_available

KEYS = {"DENBAND_API_KEY": "a" * 32, "DENBAND_ADMIN_KEY": "b" * 32}
EVERYWHERE = "--host", "0.0.0.0"


@pytest.fixture
def serve(monkeypatch):
    """Runs `denband serve` up to where it would listen. Gives its output, and its workers' settings if it got there."""

    def run(url, *options, **variables):
        started = []
        monkeypatch.setattr("uvicorn.run", lambda *_, **__: started.append(os.environ[CONFIG_VARIABLE]))
        env = KEYS | variables | {CONFIG_VARIABLE: ""}
        result = CliRunner().invoke(main, ["serve", "--redis-url", url, *options], env=env)
        assert result.exit_code == (0 if started else 1)
        return result.output, Config.model_validate_json(started[0]) if started else None

    return run


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        (["--appendonly", "no"], "set appendonly to yes, or add a replica"),
        (["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"], "noeviction"),
        (["--maxmemory", "1gb", "--maxmemory-policy", "volatile-ttl"], "noeviction"),
        (["--rename-command", "INFO", ""], "allow INFO"),
        (["--user", "default", "on", "nopass", "~*", "+@all", "-info"], "allow INFO"),
    ],
)
def test_the_start_is_refused_in_one_line_unless_the_risk_is_accepted(tmp_path, serve, settings, cure):
    with RedisServer(tmp_path, "--appendonly", "yes", *settings) as redis:
        output, config = serve(redis.url, *EVERYWHERE)
        assert config is None
        assert output.count("\n") == 1
        assert cure in output
        assert "--allow-unsafe-redis" in output
        for _, config in (
            serve(redis.url),
            serve(redis.url, *EVERYWHERE, "--allow-unsafe-redis"),
            serve(redis.url, *EVERYWHERE, DENBAND_ALLOW_UNSAFE_REDIS="1"),
        ):
            assert not config.refuse_unsafe_redis


def test_a_replica_is_enough_and_a_policy_without_a_limit_evicts_nothing(tmp_path, serve):
    with topologies.replicated(tmp_path) as (primary, _):
        primary.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
        assert not serve(primary.url, *EVERYWHERE)[1].refuse_unsafe_redis


@pytest.mark.parametrize("form", ["redis://{}", "redis+cluster://{},{}", "redis+sentinel://{}/shop"])
def test_a_redis_that_is_down_is_left_for_the_workers_to_check(serve, form):
    url = form.format(*(f"127.0.0.1:{free_port()}" for _ in range(2)))
    assert serve(url, *EVERYWHERE)[1].refuse_unsafe_redis


async def test_a_redis_that_comes_up_unsafe_is_not_used_until_it_is_cured(own_redis):
    own_redis.stop()
    async with opened(own_redis.url, refuse_risks=True) as store:
        with pytest.raises(UnavailableError):
            await store.risks()
        own_redis.start()
        assert await store.risks() == {"no_persistence"}
        with pytest.raises(UnavailableError, match="set appendonly to yes"):
            await store.run([op.put(KEY, b"a")])
        assert own_redis.call("DBSIZE") == 0
        own_redis.call("CONFIG", "SET", "appendonly", "yes")
        assert await store.run([op.put(KEY, b"a")]) == []


async def test_a_primary_that_a_failover_leaves_without_a_replica_is_still_used(tmp_path):
    with topologies.sentinel(tmp_path) as sentinel:
        async with opened(sentinel.url, refuse_risks=True) as store:
            assert await store.risks() == set()
            sentinel.primary.stop()
            await until_available(lambda: store.run([op.put(KEY, b"a")], durable=True))
            assert await store.risks() == {"no_persistence"}
