import asyncio
import json
import stat
from contextlib import aclosing
from io import BytesIO
from unittest.mock import AsyncMock

import pytest
from click.testing import CliRunner
from msgspec import Raw

from denband.cli import main
from denband.errors import InvalidInputError, UnreadableStateError
from denband.features.offer import Candidate
from denband.serving.backup import archive
from denband.serving.backup.backing_up import back_up
from denband.serving.backup.restoring import restore
from denband.serving.state import keys as layout
from denband.store import codec
from denband.store import operations as op
from denband.store.chunks import SMALL_SET_MEMBERS
from denband.store.opening import open_store, with_store
from loadtest.chaos.audit import equals_undisturbed
from tests.support.inprocess import KEYS, PLACEMENT, Worker, once_before


@pytest.fixture
async def target(request, store, tmp_path):
    """An empty store of the other kind."""
    url = request.getfixturevalue("own_redis").url if request.node.callspec.params["store"] == "sqlite" else None
    async with aclosing(open_store(url, tmp_path / "target", patience=5)) as opened:
        yield opened


async def backup_of(store):
    await back_up(store, file := BytesIO())
    return file


async def test_everything_moves_between_the_stores_and_carries_on(store, target):
    old = Worker(store)
    await old.manager.configure(PLACEMENT, {"epsilon": 0.25})
    await old.catalogue.register(PLACEMENT, [Candidate("boots", Raw(b'{"price": 3}'))])
    await old.teach([0, 1] * 200)
    await old.teach([1], decision_id="learned")
    waiting, answered, own = await old.recommend(), await old.recommend(), await old.recommend(decision_id="own")
    await old.reward(answered, 1)
    await old.reward("early", 1)
    contents = await restore(target, await backup_of(store), replace=False)
    assert (contents.placements, contents.groups, contents.items, contents.own_ids) == (1, 1, 1, 3)

    new = Worker(target)
    assert await new.inspector.group(PLACEMENT, "default") == await old.inspector.group(PLACEMENT, "default")
    assert (await new.manager.settings(PLACEMENT)).epsilon == 0.25
    assert await new.catalogue.look_up(PLACEMENT, "boots") == {"price": 3}
    for decision_id in ("own", "early"):
        lifetimes = [
            (await each.read(op.lifetime(layout.own_id_key(layout.own_id_digest(decision_id)))))[0]
            for each in (store, target)
        ]
        assert lifetimes[1] == pytest.approx(lifetimes[0], abs=10_000)
    assert await new.recommend(decision_id="own") == own
    await new.recommend(decision_id="early")
    statuses = [await new.reward(each, 0) for each in (waiting, own, answered, "early", "learned")]
    assert statuses == ["accepted"] * 2 + ["duplicate"] * 3
    group = await new.learn()
    assert (group.learned, group.waiting, group.mean_reward) == (405, 0, pytest.approx(203 / 405))
    assert await equals_undisturbed(new, PLACEMENT, "default")


@pytest.mark.parametrize(
    "step", [(op.SOME_MEMBERS, KEYS.decisions), (op.SOME_MEMBERS, KEYS.log), (op.GET, KEYS.checkpoint)], ids=str
)
@pytest.mark.parametrize("is_small", [True, False])
async def test_rewards_learned_during_the_backup_are_there_once(store, target, step, is_small, monkeypatch):
    if not is_small:
        monkeypatch.setattr("denband.serving.backup.backing_up.read_if_small", AsyncMock(return_value=None))
        monkeypatch.setattr("denband.serving.backup.restoring.SMALL_GROUP_BYTES", 0)
    worker = Worker(store)
    await worker.teach([1])
    await worker.answer([0, 1] * 20)
    await restore(target, await backup_of(once_before(store, *step, worker.learn)), replace=False)
    assert (await worker.inspector.group(PLACEMENT, "default")).learned == 41
    group = await Worker(target).learn()
    assert (group.decisions, group.learned, group.waiting) == (41, 41, 0)
    assert await target.read(op.count(KEYS.feedback)) == [0]


async def test_many_small_groups_and_a_large_one_arrive_whole(store, target):
    worker, sizes = Worker(store), {"large": SMALL_SET_MEMBERS + 1} | {f"small-{number}": 2 for number in range(20)}
    for group, size in sizes.items():
        await worker.answer([1] * size, group=group)
    assert (await restore(target, await backup_of(store), replace=False)).groups == len(sizes)
    restored = Worker(target)
    assert {group: (await restored.learn(group)).learned for group in sizes} == sizes


async def test_replacing_must_be_asked_for_and_live_workers_follow_it(store):
    worker = Worker(store)

    async def ranking():
        await worker.placements.sync()
        await worker.catalogue.sync()
        await asyncio.sleep(0.11)
        return (await worker.recommend(["boots"], deferred=True)).ranking

    await worker.catalogue.register(PLACEMENT, [Candidate("boots", Raw(b'{"price": 3}'))])
    await worker.teach([1, 2], candidates=["boots"])
    file, then = await backup_of(store), await ranking()
    await worker.catalogue.register(PLACEMENT, [Candidate("boots", Raw(b'{"price": 9}'))])
    await worker.teach([7, 9], candidates=["boots"])
    await worker.teach([1], "later")
    with pytest.raises(InvalidInputError, match="--replace"):
        await restore(store, file, replace=False)
    assert await ranking() != then
    await restore(store, file, replace=True)
    assert await ranking() == then
    assert [each.group for each in await worker.inspector.summaries()] == ["default"]
    assert (await worker.teach([3], candidates=["boots"])).mean_reward == 2


async def test_a_damaged_or_newer_file_is_refused_before_anything_changes(store):
    worker = Worker(store)
    await worker.teach([1])
    whole = (await backup_of(store)).getvalue()
    await worker.teach([1])
    version = len(archive.MAGIC) + 6
    files = {whole[:size]: "damaged|not a denband backup" for size in range(0, len(whole), 97)}
    files[whole[:-1] + bytes([whole[-1] ^ 1])] = files[whole + b"more"] = "damaged"
    files[whole[:version] + bytes([codec.FORMAT_VERSION + 1]) + whole[version + 1 :]] = "format version"
    for content, cause in files.items():
        with pytest.raises(UnreadableStateError, match=cause):
            await restore(store, BytesIO(content), replace=True)
    assert (await worker.learn()).learned == 2


async def test_a_damaged_group_is_named_and_the_others_are_copied(store, target):
    for group in ("default", "sound"):
        await Worker(store).teach([1], group)
    await store.run([op.put(KEYS.progress, b"text")])
    contents = await restore(target, await backup_of(store), replace=False)
    assert (contents.groups, contents.left_out) == (1, [KEYS.id.hex()])
    assert (await Worker(target).learn("sound")).learned == 1


def test_the_commands_write_a_private_file_and_fail_in_one_line(tmp_path, own_redis):
    def run(*arguments):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)

    file, data = tmp_path / "backups" / "state", tmp_path / "data"
    with_store(None, data, lambda store: Worker(store).teach([1]))
    assert "cannot write" in run("backup", file, "--data-dir", data).output
    file.parent.mkdir()
    assert json.loads(run("backup", file, "--data-dir", data, "--json").output)["groups"] == 1
    assert {stat.S_IMODE(each.stat().st_mode) for each in (file, *data.iterdir())} == {0o600}

    written = file.read_bytes()
    for source in (["--redis-url", own_redis.url], ["--data-dir", tmp_path / "typo"]):
        failed = run("backup", file, *source)
        assert (failed.exit_code, failed.output.count("\n")) == (1, 1)
        assert "no denband state" in failed.output
    assert [each.read_bytes() for each in file.parent.iterdir()] == [written]

    assert "1 group(s)" in run("restore", file, "--redis-url", own_redis.url).output
    assert "--replace" in run("restore", file, "--redis-url", own_redis.url).output
    assert "cannot keep state" in run("restore", file, "--data-dir", file / "below").output
