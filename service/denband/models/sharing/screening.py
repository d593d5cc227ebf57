"""Which rewards a pool learns, so that a group whose tracker is broken or hostile cannot spoil it for the others.

The groups that have had enough rewards vote, one vote each, on what rewards look like. A group whose recent
mean is far from the vote is left out until it returns. Whether a reward is learned thus depends only on those before
it, which biases nothing. A reward far outside the range that has been learned is clipped to it, until another group
has had one like it.
"""

from statistics import median, median_high, median_low

from msgspec import Struct, field

from denband.models.sharing.dissent import Dissent, Stance

FEWEST_VOTERS = 3
REWARDS_TO_VOTE = 8
# When there are twice as many members as this, those with the fewest rewards lately are dropped.
MEMBERS_KEPT = 512
# In a member's rewards.
RECENT = 100
# A mean is odd when it lies this many times further from the usual mean than that lies from the lowest reward, and
# further than this many of the largest rewards could have moved it.
ODD = 4.0
LUCKY_REWARDS = 3.0
# So is a streak of the highest rewards, or of the lowest, that has less than this chance. One of the lowest must also
# be long, since it is how a pool first hears that its favourite has failed.
ODD_STREAK = 1e-5
SHORTEST_DROUGHT = 100
# In rewards of all members.
LONGEST_BETWEEN_VOTES = 512


class Member(Struct, array_like=True, gc=False):
    low: float
    high: float
    count: int = 0
    recent_mean: float = 0.0
    # Its count, halved whenever members are dropped.
    activity: float = 0.0
    # How many of its last rewards were its highest, and how many its lowest.
    streak: int = 0
    drought: int = 0
    stance: Stance = field(default_factory=Stance)

    def observe(self, reward: float) -> None:
        self.low, self.high = min(self.low, reward), max(self.high, reward)
        self.streak = self.streak + 1 if reward == self.high else 0
        self.drought = self.drought + 1 if reward == self.low else 0
        self.count += 1
        self.activity += 1
        self.recent_mean += (reward - self.recent_mean) / min(self.count, RECENT)


class Vote(Struct, array_like=True, frozen=True, gc=False):
    """The voters' medians."""

    low: float
    high: float
    mean: float

    def share_of(self, reward: float) -> float:
        return min(max((reward - self.low) / (self.high - self.low), 0.0), 1.0)

    def finds_odd(self, member: Member, span: float) -> bool:
        """`span` is that of the rewards which luck may bring."""
        if not member.count:
            return False
        if self._is_stuck(member):
            return True
        luck = LUCKY_REWARDS * span / min(member.count, RECENT)
        return abs(member.recent_mean - self.mean) > ODD * (self.mean - self.low) + luck

    def _is_stuck(self, member: Member) -> bool:
        share = self.share_of(self.mean)
        if not 0 < share < 1:
            return False
        if member.low <= self.low and member.drought >= SHORTEST_DROUGHT:
            return (1 - share) ** member.drought < ODD_STREAK
        return member.high >= self.high and share**member.streak < ODD_STREAK


class Screen(Struct, array_like=True):
    members: dict[str, Member] = {}
    vote: Vote | None = None
    # The lowest and highest reward that were let through.
    passed: tuple[float, float] | None = None
    seen: int = 0
    next_vote: int = 0
    dissent: Dissent = field(default_factory=Dissent)

    def admit(self, group: str, reward: float) -> float | None:
        """The reward as it may be learned, or None if its group is odd."""
        member = self.members.get(group) or self._enrol(group, reward)
        is_odd = self._is_odd(member)
        member.observe(reward)
        self.seen += 1
        if is_odd:
            return None
        low, high = self.passed or (reward, reward)
        if not low <= reward <= high and not self._may_widen(member, reward, low, high):
            return min(max(reward, low), high)
        self.passed = min(low, reward), max(high, reward)
        return reward

    def take_turn(self, group: str) -> bool:
        """Whether the reward that was just admitted is to be learned, or only predicted."""
        return self.dissent.take_turn(self.members[group].stance)

    def compare(self, group: str, reward: float, predicted: float) -> None:
        """For each reward that was admitted. Without a vote, no group is a minority."""
        if vote := self.vote:
            self.dissent.observe(group, self.members[group].stance, vote.share_of(reward), vote.share_of(predicted))

    def review(self) -> bool:
        """Vote, if it is time. True if the first vote finds that an odd group has set the range, which is then void."""
        if self.seen < self.next_vote:
            return False
        self.next_vote = self.seen + min(1 + self.seen // 16, LONGEST_BETWEEN_VOTES)
        vote = self._take_vote()
        if vote is None:
            return False
        is_first, self.vote = self.vote is None, vote
        if is_first and self._is_spoiled(vote):
            self.passed = vote.low, vote.high
            return True
        return False

    def _take_vote(self) -> Vote | None:
        """A group that has had no click says nothing of the highest reward, nor one without a miss of the lowest."""
        least = self.passed[0] if self.passed else 0.0
        voters = [each for each in self.members.values() if each.count >= REWARDS_TO_VOTE and each.high > least]
        lows = [each.low for each in voters if each.low < each.high]
        if len(voters) < FEWEST_VOTERS or not lows:
            return None
        high, mean = median_low(each.high for each in voters), median(each.recent_mean for each in voters)
        return Vote(median_high(lows), high, mean) if median_high(lows) < high else None

    def _is_spoiled(self, vote: Vote) -> bool:
        span = vote.high - vote.low
        odd = [each for each in self.members.values() if vote.finds_odd(each, span)]
        is_wide = any(each.low < vote.low - span or each.high > vote.high + span for each in odd)
        return is_wide or 4 * sum(each.count for each in odd) > self.seen

    def _is_odd(self, member: Member) -> bool:
        if self.vote is None or self.passed is None:
            return False
        return self.vote.finds_odd(member, self.passed[1] - self.passed[0])

    def _may_widen(self, member: Member, reward: float, low: float, high: float) -> bool:
        vote = self.vote
        if vote is None or 2 * vote.low - vote.high < reward < 2 * vote.high - vote.low:
            return True
        halfway = (reward + min(max(reward, low), high)) / 2
        alike = (each for each in self.members.values() if each.low <= halfway <= each.high and each is not member)
        return any(each.count >= REWARDS_TO_VOTE and not self._is_odd(each) for each in alike)

    def _enrol(self, group: str, reward: float) -> Member:
        if len(self.members) == 2 * MEMBERS_KEPT:
            self.members = dict(sorted(self.members.items(), key=lambda each: -each[1].activity)[:MEMBERS_KEPT])
            for member in self.members.values():
                member.activity /= 2
        return self.members.setdefault(group, Member(reward, reward))
