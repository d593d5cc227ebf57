"""The rule for when a decision is learned, run against a real store with seeded random callers."""

import time
from random import Random

import pytest

from denband.serving.state import keys as layout
from denband.serving.state.groups import Progress
from denband.serving.state.outages import Outage
from denband.serving.state.waiting import SHOWN, Decision, feedback_member
from denband.serving.train.joining import Join, ReadAhead
from denband.serving.windows import Window
from denband.store import codec
from denband.store import operations as op

KEYS = layout.keys_named("home", "everyone")
LONG_AGO = 1_000_000


class Caller:
    """Decisions are dated 100 seconds apart from long ago, so a window's length says which have run out."""

    def __init__(self, store):
        self.store, self.read_ahead, self.start = store, ReadAhead(), time.time() - LONG_AGO
        self.made, self.learned = 0, []

    def key(self, number):
        return int((self.start + 100 * number) * 1e6).to_bytes(7) + number.to_bytes(5)

    async def decide(self, slots=1, deferred=False):
        decision = Decision([str(slot) for slot in range(slots)], [None] * slots, None, [1.0] * slots, "live", deferred)
        await self.store.run([op.add(KEYS.decisions, [self.key(self.made) + codec.encode(decision)])])
        self.made += 1
        return self.made - 1

    async def answer(self, number, reward, slot=0):
        await self.store.run([op.add(KEYS.feedback, [feedback_member(self.key(number), slot, reward)])])

    async def settle(self, expired=0, outages=()):
        """Settle all that can be, with the first `expired` decisions out of time."""
        window = Window(time.time() - self.start - 100 * expired + 50, outages)
        while True:
            joined = await Join(self.store, KEYS, self.read_ahead, window, 0.0).run()
            self.learned += [
                (int.from_bytes(each.key[7:]), each.rewards)
                for record in joined.records
                for each in record.entry.settled
            ]
            if joined.due != 0:
                return [number for number, _ in self.learned]


@pytest.fixture
async def caller(store):
    await store.run([op.put(KEYS.progress, codec.encode(Progress(b"created")))])
    return Caller(store)


@pytest.mark.parametrize(("rate", "amounts"), [(0.05, [1]), (0.95, [1]), (0.3, [2, 5, 40])])
async def test_a_caller_that_sends_only_clicks_is_learned_in_decision_order(caller, rate, amounts):
    rng = Random(1)
    for turn in range(1_200):
        number = await caller.decide()
        if rng.random() < rate:
            await caller.answer(number, rng.choice(amounts))
        if turn % 37 == 0:
            await caller.settle(expired=max(turn - 300, 0))
    assert await caller.settle(expired=1_200) == list(range(1_200))


@pytest.mark.parametrize("lost_from", [126, 200])
async def test_a_run_of_lost_clicks_teaches_no_zero_even_where_a_read_ends_in_it(caller, lost_from):
    lost = range(lost_from, lost_from + 30)
    for turn in range(300):
        await caller.decide()
        # More pages than usual are clicked from the outage on, so there are rewards to vouch for the lost ones.
        if turn not in lost and (turn % 2 or turn >= 100):
            await caller.answer(turn, 1)
    # Windows last 50 decisions, so this interrupts the decisions from 100 on.
    outage = Outage(caller.start + 15_000, caller.start + 30_000, 15_000)
    settled = await caller.settle(expired=LONG_AGO // 100 - 50, outages=[outage])
    assert settled == [number for number in range(300) if number not in lost]


async def test_clicks_do_not_run_ahead_of_zeros_that_are_reported_later(caller):
    rng = Random(2)
    clicked = [rng.random() < 0.1 for _ in range(1_500)]
    for turn, click in enumerate(clicked):
        await caller.decide()
        if click:
            await caller.answer(turn, 1)
        if turn >= 500 and not clicked[turn - 500]:
            await caller.answer(turn - 500, 0)
        if turn % 25 == 0:
            assert max(await caller.settle(), default=0) <= max(turn - 500, 0) + 20
    assert len(caller.learned) > 950


async def test_stragglers_are_passed_over_and_learned_when_they_are_answered(caller):
    stragglers = set(range(0, 1_000, 10))
    for turn in range(1_000):
        await caller.decide()
        if turn not in stragglers:
            await caller.answer(turn, turn % 3)
    assert set(await caller.settle()) == set(range(1_000)) - stragglers
    await caller.answer(900, 5)
    await caller.settle()
    assert caller.learned[-1] == (900, [5])


async def test_any_number_of_unseen_decisions_hold_nothing_up_until_one_is_shown(caller):
    for _ in range(700):
        await caller.decide(deferred=True)
    await caller.answer(await caller.decide(), 1)
    assert await caller.settle() == [700]
    await caller.answer(500, 0, SHOWN)
    await caller.answer(await caller.decide(), 1)
    assert await caller.settle() == [700]
    await caller.answer(500, 1)
    assert await caller.settle() == [700, 500, 701]


@pytest.mark.parametrize("seed", range(6))
async def test_whatever_the_caller_does_each_answer_is_learned_once(caller, seed):
    rng = Random(seed)
    answering, most_slots = rng.choice([0.1, 0.9, 1]), rng.choice([1, 1, 12])
    expected, planned, expired = {}, [], 0
    for turn in range(400):
        slots, deferred = rng.randint(1, most_slots), rng.random() < 0.2
        number = await caller.decide(slots, deferred)
        rewards = {slot: rng.randint(1, 9) for slot in range(slots) if rng.random() < answering}
        shown = deferred and not rewards and rng.random() < 0.5
        if rewards or shown or not deferred:
            expected[number] = [rewards.get(slot, 0) for slot in range(slots)]
        due = turn + rng.choice([0, 0, 0, 3, 90])
        planned += [(due, number, reward, slot) for slot, reward in (rewards | ({SHOWN: 0} if shown else {})).items()]
        for _, *answer in [each for each in planned if each[0] == turn or (turn == 399 and each[0] > turn)]:
            await caller.answer(*answer)
        if rng.random() < 0.05:
            expired = max(expired, turn - rng.randint(91, 200))
            caller.read_ahead = rng.choice([caller.read_ahead, ReadAhead()])
            await caller.settle(expired)
    await caller.settle(expired=400)
    assert sorted(caller.learned) == sorted(expected.items())
    assert await caller.store.read(op.count(KEYS.decisions), op.count(KEYS.feedback)) == [0, 0]
