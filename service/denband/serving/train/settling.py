"""The rule for when a decision is learned.

Clicks come at once and silences only when the window ends, so learning each as it came would favour clicks.
Decisions therefore settle in order. The exception is a caller that evidently reports every outcome: its stray
unanswered decisions are passed over, and settle whenever their answer comes or their window ends.
"""

from dataclasses import dataclass, field

from msgspec import structs

from denband.serving.state.records import SHOWN, Decision, Ledger, Settled, key_time, read_answer
from denband.store.operations import after

RECENT_DECISIONS = 64
FEWEST_TO_JUDGE = 10
NEARLY_ALL = 0.8
# A run of equal rewards this long is taken for a caller that sends only clicks.
LONGEST_EQUAL_RUN = 200

_RECENT_MASK = 2**RECENT_DECISIONS - 1


class Waiting:
    """A decision in the store, with the answers that it has so far."""

    __slots__ = ("answers", "complete", "decision", "key", "member", "rewards")

    def __init__(self, key: bytes, member: bytes, decision: Decision, answers: list[bytes]) -> None:
        self.key, self.member, self.decision, self.answers = key, member, decision, answers
        self.rewards: list[float | None] = [None] * len(decision.arms)
        for answer in answers:
            slot, reward = read_answer(answer)
            if slot != SHOWN:
                self.rewards[slot] = reward
        self.complete = None not in self.rewards

    @property
    def unseen(self) -> bool:
        """Deferred and not confirmed: it does not count, so it holds nothing up."""
        return self.decision.deferred and not self.answers


@dataclass(slots=True)
class Page:
    """Waiting decisions in order, and whether more follow them."""

    waiting: list[Waiting] = field(default_factory=list)
    truncated: bool = False
    # Those of the following that have answers, if they were looked for, and whether none of the others counts.
    answered_later: list[Waiting] = field(default_factory=list)
    rest_unseen: bool = False


@dataclass(slots=True)
class Settlement:
    ledger: Ledger
    done: list[Waiting]
    settled: list[Settled]
    # The decisions whose window ended: no answer may have reached them since they were read.
    expired: list[Waiting]


class Reporting:
    """Evidence on whether the caller reports every outcome."""

    __slots__ = ("_silence", "bits", "count", "last_reward", "variety")

    def __init__(self, ledger: Ledger, missing_reward: float | None) -> None:
        self.bits, self.count = ledger.recent, ledger.recent_count
        self.last_reward, self.variety = ledger.last_reward, ledger.variety
        self._silence = missing_reward or 0.0

    def observe(self, waiting: Waiting) -> None:
        for reward in waiting.rewards:
            if reward is None:
                continue
            # A caller that troubles to send what silence would mean is not sending only clicks.
            if reward == self._silence or (reward != self.last_reward and self.bits):
                self.variety = LONGEST_EQUAL_RUN
            elif self.variety:
                self.variety -= 1
            self.last_reward = reward
        self.bits = (self.bits << 1 | waiting.complete) & _RECENT_MASK
        if self.count < RECENT_DECISIONS:
            self.count += 1

    @property
    def everything(self) -> bool:
        return self.variety > 0 and self.count >= FEWEST_TO_JUDGE and self.bits.bit_count() >= NEARLY_ALL * self.count


def settle(ledger: Ledger, passed: Page, ahead: Page, expiry: float, missing_reward: float | None) -> Settlement:
    """Settle what the rule allows.

    `passed` is the oldest decisions below the frontier, and `ahead` those from the frontier on. Decisions made at or
    before `expiry` have run out of time.
    """
    done: list[Waiting] = []
    expired: list[Waiting] = []
    strays: list[Waiting] = []

    unblocked = True

    def take(decisions: list[Waiting]) -> None:
        """In order, for as long as all before are settled. The rest are strays."""
        nonlocal unblocked
        for waiting in decisions:
            if unblocked and waiting.complete:
                done.append(waiting)
            elif unblocked and key_time(waiting.key) <= expiry:
                done.append(waiting)
                expired.append(waiting)
            else:
                strays.append(waiting)
                unblocked = unblocked and waiting.unseen

    take(passed.waiting)
    unblocked = unblocked and (passed.rest_unseen or not passed.truncated)
    take(passed.answered_later)

    reach = _reach(ledger, ahead.waiting, unblocked, expiry, missing_reward)
    while ahead.truncated and reach < len(ahead.waiting) and ahead.waiting[reach].unseen:
        reach += 1
    take(ahead.waiting[:reach])
    reporting = Reporting(ledger, missing_reward)
    for waiting in ahead.waiting[:reach]:
        if not waiting.unseen:
            reporting.observe(waiting)

    if strays and reporting.everything:
        done = sorted(done + [waiting for waiting in strays if waiting.complete], key=lambda each: each.key)
        strays = [waiting for waiting in strays if not waiting.complete]

    new = structs.replace(
        ledger,
        recent=reporting.bits,
        recent_count=reporting.count,
        last_reward=reporting.last_reward,
        variety=reporting.variety,
    )
    if not strays and not passed.truncated:
        new.frontier, new.overtook = b"", False
    elif reach:
        new.frontier = after(ahead.waiting[reach - 1].key)
        new.overtook = ledger.overtook or any(not waiting.decision.deferred for waiting in strays)
    if expired:
        new.expired_through = max(ledger.expired_through, expired[-1].key)
    return Settlement(new, done, _outcomes(new, done, missing_reward), expired)


def _reach(ledger: Ledger, ahead: list[Waiting], unblocked: bool, expiry: float, missing_reward: float | None) -> int:
    """How many decisions the frontier passes: up to the last one that can be settled now."""
    start = 0
    if unblocked:
        while start < len(ahead) and (ahead[start].complete or key_time(ahead[start].key) <= expiry):
            start += 1
    reach = start
    if not any(waiting.complete for waiting in ahead[start:]):
        return reach
    reporting = Reporting(ledger, missing_reward)
    for position, waiting in enumerate(ahead):
        if waiting.unseen:
            continue
        reporting.observe(waiting)
        if position >= start:
            unblocked = unblocked and waiting.complete
            if unblocked or (waiting.complete and reporting.everything):
                reach = position + 1
    return reach


def _outcomes(ledger: Ledger, done: list[Waiting], missing_reward: float | None) -> list[Settled]:
    """What there is to learn from the decisions that are done, counted into the ledger."""
    settled = []
    for waiting in done:
        rewards = waiting.rewards
        if waiting.complete:
            ledger.answered += 1
        elif not waiting.unseen:
            rewards = [missing_reward if reward is None else reward for reward in rewards]
        if known := len(rewards) - rewards.count(None):
            ledger.rewards += known
            settled.append(Settled(waiting.key, waiting.decision, rewards))
    ledger.decisions += len(done)
    ledger.dropped += len(done) - len(settled)
    return settled
