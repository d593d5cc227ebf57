from random import Random

from denband.serving import timeline
from denband.serving.state.keys import PARTITIONS
from denband.serving.train.membership import owners


def test_a_long_timeline_stays_bounded_and_keeps_its_totals_and_recent_detail():
    rng, spans, learned = Random(0), [], 0
    for second in range(20_000):
        learned += (rewards := rng.randint(20, 40))
        timeline.extend(spans, timeline.Span(second, second + 1, learned, rewards, rewards / 2, second // 7_000))
    assert len(spans) <= timeline.MOST_SPANS
    assert sum(span.rewards for span in spans) == 2 * sum(span.reward_sum for span in spans) == learned
    assert next(span.start for span in spans if span.expert == 1) == 7_000
    assert 19_996 < timeline.time_of(spans, learned - 60) < 19_999


def test_partitions_are_shared_evenly_and_mostly_stay_put():
    workers = [bytes([number]) * 8 for number in range(5)]
    before, after = owners(workers[:4]), owners(workers)
    assert [before.count(worker) for worker in workers[:4]] == [PARTITIONS // 4] * 4
    assert sum(old != new for old, new in zip(before, after, strict=True)) <= PARTITIONS // 2
