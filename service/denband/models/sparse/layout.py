"""The arrays that hold the sparse learner.

The serving expert has a Gaussian *weight* for each cross, on the scale of log odds. A *field* is all the crosses of one
kind, such as brand by device, which share a prior. Entry 0 of both is the *level*, the constant crossed with itself.

*Time* passes in information, and not in rewards: for rare clicks, it is about the number of clicks. A weight's *heat*
is the time for which it has lately been in use, and its *usefulness* is heat times prior: about how far the rewards
outweigh the prior.
"""

from typing import NamedTuple

from denband.models.crosses.factors import Vocabulary
from denband.models.crosses.table import Records, Table, record_type
from denband.policies.guard import EXTENT
from denband.policies.policy import Floats

LEVEL = 0
NONE = -1

MOST_WEIGHTS = 2**18
MOST_FIELDS = 2**15
MOST_SCALES = 2**14
MOST_SAMPLES = 2**12

# What ranking needs of a weight. Its mean and variance are over the admissible hypotheses. `column` is in a policy.
BELIEF = record_type(key="<u8", mean="<f4", variance="<f4", heat="<f4", field="<i2", column="<i2")
# What only learning needs, at the same entry.
WEIGHT = record_type(
    mean="<f4",
    precision="<f4",  # what the rewards have added to the prior's
    surplus="<f4",  # by how much the squares of its steps have exceeded what was expected
    seen_at="<f4",  # in rewards
    owner="<i4",  # the entry of its arm factor's own effect
    block="<i2",
    member="<i2",  # its place in the block
    watch="<i2",  # its row among those that the auditor watches
    returns="<i2",  # how often it has come again
)
# A field's kind: an arm factor's own effect, a context factor's, which ranks no arms, or a cross of the two.
OWN_EFFECT, CONTEXT_EFFECT, CROSSED = range(3)
FIELD = record_type(
    key="<u8",
    prior="<f4",  # the variance of its weights
    guess="<f4",  # the same before any reward, in units of the signal
    newcomers="<f4",  # how many crosses came that had no weight,
    returners="<f4",  # and how many of those that got one came again
    seen_at="<f4",  # in rewards,
    longest_gap="<f4",  # like the longest that one of its weights has stayed away
    factor="<u4",  # the field of the arm's factors
    partner="<u4",  # the field of the context's
    kind="<i2",
    ranks="<i2",  # whether its weights can differ between the arms of one page
    signed="<i2",  # whether its crosses can be negative
    scope="<i2",  # its place among the scopes, if it has change hypotheses of its own
)

# The covariance of weights that rewards seldom tell apart. `prior` is the one that it was last brought into line with.
MEMBER = record_type(entry="<i4", prior="<f4")
# Blocks lie end to end. These are where one's members begin, how many they are, and where its covariances begin.
BLOCK = record_type(first="<i4", size="<i4", cell="<i4")

# The auditor's hypotheses. The first says that the expert is right. Each other says that a change began at some time:
# in every weight, in those of one arm, back to a retired expert's, in the level alone, or in one field. Each *scope*
# keeps hypotheses of several ages, but for recurrence, which has one for each of the experts that retired last.
EXPERT = 0
AGES = 4
EVERYTHING, ONE_ARM, RECURRENCE, LEVEL_ALONE, FIRST_FIELD_SCOPE = range(5)
MOST_SCOPES = 48
MOST_WATCHED = 1_024
HYPOTHESIS = record_type(
    weight="<f8",  # its posterior probability, or 0 in an empty slot
    born_at="<i8",  # in rewards,
    born="<f8",  # and in time
    level="<f8",  # how far the expert's level is wrong,
    level_variance="<f8",  # and the doubt about that
    kept="<f8",  # the share of each weight that it keeps, if it is a change of everything
    level_before="<f8",  # the expert's level when it was born
    served="<f8",  # its weight in the beliefs, when they were last all brought up to date
)
# A *lane* is one hypothesis's view of one watched weight. No weight is in two fields, so all fields share the last few.
FIELD_LANES = 1 + LEVEL_ALONE * AGES
LANES = FIELD_LANES + AGES
LANE = record_type(
    error="<f4",  # what it would add to the expert's mean,
    variance="<f4",  # and to the variance
    mean_before="<f4",  # the expert's mean and the weight's heat when the hypothesis was born
    heat_before="<f4",
)
# `recalled` is the weight's mean under each retired expert, or NaN where that expert does not differ.
WATCH = record_type(
    entry="<i4",
    partner="<u4",
    presence="<f4",  # the partner's mean value over its mean square, which is 0 for a number
    recalled=("<f4", (AGES,)),
    lanes=(LANE, (LANES,)),
)

# How rewards map to the unit interval, whose log odds the weights add up to.
LINK = record_type(
    extent=EXTENT,
    last="<f8",
    before_last="<f8",
    floor="<f8",
    span="<f8",  # 0 until two rewards have differed
    count="<f8",
    mean="<f8",
    variance="<f8",
    two_valued="<i8",
    dwarfed="<i8",  # how many rewards in a row have varied, and been tiny beside the range
    # Running means, in the rewards' unit squared, of the squared error, of the variance that a click with the same mean
    # would have had, and of the part of each that the weights' doubt explains.
    squared_error="<f8",
    click_variance="<f8",
    explained="<f8",
    doubt="<f8",  # the running mean of the variance of the weights' sum
    dispersion="<f8",  # the noise as a share of a click's
    signal="<f8",  # the variance of the rewards in log odds, up to 1
    tick="<f8",  # the time that one reward takes
)
# Sums over a stretch of rewards, in which level shifts are sought. `tastes` is of their log odds without the level,
# and `varied` says whether any reward differed from the one before it.
PERIOD = record_type(ended_at="<i8", rewards="<f8", count="<f4", tastes="<f4", time="<f4", varied="<i4")
PERIOD_TIME = 6.0
TOTALS = record_type(
    link=LINK,
    period=PERIOD,
    learned="<i8",
    time="<f8",
    multiples=("<f8", (CROSSED + 1,)),  # for each kind of field, the usual prior over the first guess
    audits="<i8",
    next_audit="<f8",
    adopted="<f8",  # how many changes of taste have replaced the expert's view
    rejected_since="<f8",  # the time at which the expert was last admissible
    recallable="<i8",  # how many retired experts the auditor knows
    level_drift="<f8",  # the variance by which the level wanders in a unit of time
    usual_level="<f8",  # the level before it shifted, or NaN
    watch_bar="<f8",  # the usefulness at which a weight is watched
    breadth="<f8",  # how many factors arms lately have: 1 for an id alone
    mixing="<f8",  # the factor on change hypotheses' weights in the beliefs, or 0 while they are left out
)

# One cross of one arm. `factor` and `partner` are places among the arm's factors and the context's.
CROSS = record_type(
    key="u8", value="f8", gain="f8", entry="i4", field="i4", factor="i4", partner="i4", deserves_watch="?"
)


class Beliefs(NamedTuple):
    """All that scoring reads."""

    totals: Records
    vocabulary: Vocabulary
    crosses: Table
    fields: Table

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.totals, *self.vocabulary, self.crosses, self.fields))

    def copy(self) -> "Beliefs":
        scales, samples, joins = self.vocabulary
        vocabulary = Vocabulary(scales.copy(), samples.copy(), joins)
        return Beliefs(self.totals.copy(), vocabulary, self.crosses.copy(), self.fields.copy())


class Ensemble(NamedTuple):
    """All else that learning writes."""

    weights: Records  # of WEIGHT, with as much room as the crosses have
    blocks: Records  # of BLOCK
    members: Records  # of MEMBER
    covariances: Floats  # each block's square, row by row; the first is the level's variance
    hypotheses: Records  # (1 + scopes × AGES,) of HYPOTHESIS
    watched: Records  # of WATCH
