"""When checkpoints are written, and so how much of a log is kept."""

from denband.serving.state import log
from denband.serving.state.published import CHECKPOINT
from denband.serving.train.joining import read_position
from tests.support.inprocess import KEYS, PLACEMENT, Worker

MEGABYTE = 2**20


async def test_a_model_that_is_larger_than_the_retention_does_not_stretch_the_log(store, monkeypatch):
    worker = Worker(store)
    await worker.manager.configure(PLACEMENT, {"retention_megabytes": 0.05})
    await worker.teach([1, 0])
    monkeypatch.setattr(type((await worker.ensembles.current(KEYS)).model), "nbytes", MEGABYTE // 2)
    kept = []
    for _ in range(30):
        await worker.teach([1, 0] * 4, context={"text": "x" * 1_000})
        (members,) = await store.read(log.get_from(KEYS, 0))
        kept.append(sum(map(len, members)))
    assert 0.05 * MEGABYTE < max(kept) < 0.1 * MEGABYTE


async def test_a_group_that_is_loaded_for_every_visit_has_little_to_learn_again(store, monkeypatch):
    await Worker(store).teach([1, 0])
    monkeypatch.setattr(type((await Worker(store).ensembles.current(KEYS)).model), "nbytes", MEGABYTE)
    behind = []
    for _ in range(12):
        await Worker(store).teach([1, 0] * 2, context={"text": "x" * 2_000})
        (checkpoint,) = await store.read(CHECKPOINT.get(KEYS))
        saved = CHECKPOINT.decode(checkpoint).offset if checkpoint else 0
        behind.append((await read_position(store, KEYS)).progress.log_end - saved)
    assert 0 < max(behind) < MEGABYTE / 32
