import pytest

from denband.errors import UnreadableStateError
from denband.serving.state.keys import keys_named
from denband.serving.state.published import Checkpoint
from denband.store import codec
from denband.store import operations as op
from tests.support.inprocess import KEYS, PLACEMENT, Worker

REWARDS = [0, 1] * 300


@pytest.fixture
async def taught(store):
    """A group with a checkpoint, a log beyond it and waiting decisions, beside a group that shares its partition."""
    worker = Worker(store)
    await worker.manager.configure(PLACEMENT, {"policy": "linucb"})
    await worker.teach(REWARDS)
    await worker.teach([1, 0])
    await worker.answer([1, 0])
    assert (await store.read(op.get(KEYS.checkpoint)))[0]
    return worker


def neighbour():
    return next(name for name in map(str, range(999)) if keys_named(PLACEMENT, name).partition == KEYS.partition)


def flipped(stored):
    return stored[:-1] + bytes([stored[-1] ^ 1])


async def damage(store, part):
    """Returns the read that finds the damaged record, and what it finds."""
    key = getattr(KEYS, part)
    if key in KEYS.values:
        (stored,) = await store.read(op.get(key))
        await store.run([op.put(key, flipped(stored))])
        return op.get(key), flipped(stored)
    member = (await store.read(op.members(key)))[0][-1]
    await store.run([op.remove(key, [member]), op.add(key, [flipped(member)])])
    return op.members(key, flipped(member), flipped(member) + b"\0"), [flipped(member)]


@pytest.mark.parametrize(
    ("part", "learned"), [("checkpoint", 604), ("progress", 604), ("header", 604), ("decisions", 603), ("log", 602)]
)
async def test_a_damaged_group_stops_alone_says_why_and_can_be_repaired(store, taught, part, learned, caplog):
    read, damaged = await damage(store, part)
    worker = Worker(store)
    for _ in range(2):
        with pytest.raises(UnreadableStateError):
            await worker.learn()
    assert caplog.text.count("Group 'default' of placement 'home' has stopped") == 1
    assert "checksum" in (await worker.inspector.group(PLACEMENT, "default")).damage
    assert [each.group for each in await worker.inspector.summaries() if each.damage] == ["default"]

    # It answers, but nothing piles up.
    assert not (await worker.recommend()).recorded
    assert not (await taught.recommend()).recorded
    assert (await worker.teach([1], neighbour())).learned == 1
    assert await store.read(read) == [damaged]

    assert sum((await worker.manager.repair(PLACEMENT, "default")).discarded.values()) == 1
    group = await Worker(store).learn()
    assert (group.damage, group.learned, group.waiting) == (None, learned, 0)
    assert (await Worker(store).teach([1])).learned == learned + 1


@pytest.mark.parametrize("part", ["scorer", "summaries"])
async def test_a_damaged_copy_is_reported_and_made_again(store, taught, part, caplog):
    await damage(store, part)
    worker = Worker(store)
    assert "checksum" in (await worker.inspector.group(PLACEMENT, "default")).damage
    await worker.inspector.summaries()
    group = await worker.teach([1])
    assert (group.damage, group.learned) == (None, 605)
    assert "checksum" in caplog.text


async def test_a_checkpoint_damaged_behind_a_learners_back_is_shown_and_its_replacement_logged(store, taught, caplog):
    await damage(store, "checkpoint")
    assert "checksum" in (await taught.learn()).damage
    assert (await taught.teach(REWARDS)).damage is None
    assert "Replaced the checkpoint of group 'default'" in caplog.text


async def test_a_newer_format_is_not_repaired_away_and_learning_resumes_once_it_can_be_read(store, taught):
    (stored,) = await store.read(op.get(KEYS.checkpoint))
    await store.run([op.put(KEYS.checkpoint, stored[:2] + bytes([codec.FORMAT_VERSION + 1]) + stored[3:])])
    worker = Worker(store)
    for attempt in (worker.learn(), worker.manager.repair(PLACEMENT, "default")):
        with pytest.raises(UnreadableStateError, match=f"format version {codec.FORMAT_VERSION + 1}"):
            await attempt
    await store.run([op.put(KEYS.checkpoint, stored)])
    assert (await worker.learn()).damage is None
    assert (await worker.teach([1])).learned == 605


@pytest.mark.parametrize("part", ["header", "progress"])
async def test_a_group_that_lost_a_key_is_not_started_anew_over_its_state(store, taught, part):
    await store.run([op.delete(getattr(KEYS, part))])
    worker = Worker(store)
    with pytest.raises(UnreadableStateError):
        await worker.learn()
    assert not (await worker.recommend()).recorded
    assert (await worker.manager.repair(PLACEMENT, "default")).discarded == {part: 1}
    assert (await worker.learn()).learned == 604


@pytest.mark.parametrize("store", ["redis"], indirect=True)
async def test_a_log_overwritten_with_text_takes_no_waiting_reward_with_it(store, taught):
    await store.run([op.put(KEYS.log, b"text")])
    with pytest.raises(UnreadableStateError):
        await taught.learn()
    assert await store.read(op.count(KEYS.feedback)) == [2]
    await taught.manager.repair(PLACEMENT, "default")
    checkpoint = codec.decode((await store.read(op.get(KEYS.checkpoint)))[0], Checkpoint)
    assert (await taught.learn()).learned == checkpoint.summary.learned + 2


async def test_repairing_a_sound_group_discards_nothing(taught):
    assert (await taught.manager.repair(PLACEMENT, "default")).discarded == {}
    assert (await taught.learn()).learned == 604
