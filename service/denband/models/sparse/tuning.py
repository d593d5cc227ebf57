"""The sparse learner's constants that were found by trial. Variances are in units of the signal."""

# Each arm factor adds to the square of the bonus its doubt times
# LEAST_WIDTH + WIDTH × ln(1 + stake / doubt) + GROWTH × ln(1 + STAKE_SCALE × stake).
LEAST_WIDTH = 0.1
WIDTH = 0.35
GROWTH = 1.8
STAKE_SCALE = 1.4
# A partner's relevance is this power of the share of pages that have it.
RELEVANCE = 0.4
# An arm factor is taken to be on offer this many times as often as its showings suggest.
OFFERED_BOOST = 1.5
# A young group is expected to go on for at least this much time.
LEAST_HORIZON = 900.0

# First guesses at the variance of a weight, before it is shared out among the features.
OWN_EFFECT_GUESS = 0.18
CONTEXT_EFFECT_GUESS = 0.06
CROSS_GUESS = 0.33
IDENTITY_BOOST = 2.0
# The standard deviations, in a prior's logarithm, of what it shares with all fields of its kind,
KIND_SPREAD = 1.5
# with the other crosses of the arm's feature, and with those of the context's.
FACTOR_SPREAD = 1.5
PARTNER_SPREAD = 1.0
# Each pair is for own effects and then for crosses: the standard deviation of the rest of that logarithm,
FIELD_SPREAD = 1.3, 1.7
# the power mean of the posterior that is used, which is the more hopeful the higher it is,
HOPE = 0.3, 0.45
# and the share of the way there that one step goes. Early evidence is too noisy to follow at once.
PRIOR_PACE = 0.1, 0.25

# A new cross surely gets a weight if one reward would settle this share of its prior, and otherwise by chance.
SURELY_ADMITTED = 3e-4
# The usefulness below which a cross is evicted, and that at which it may join a block or be watched.
EVICTED = 0.001
BLOCKED = 0.02
WATCHED = 0.5
# Those bars are this many times higher for each factor that arms have, since each cross then matters less.
ADMITTED_FOR_A_FACTOR, EVICTED_FOR_A_FACTOR, BLOCKED_FOR_A_FACTOR = 0.6, 0.4, 1.5

# For each unit of time: the variance by which the level wanders, in a group where it swings and in one where it has
# been flat, and the share of the other weights that is renewed.
SWINGING_DRIFT, FLAT_DRIFT = 4e-4, 3e-5
DRIFT = 1e-5
HEAT_MEMORY = 10_000.0

# The hazard of each kind of change is its share, times the changes adopted so far plus one, over the time plus this.
FIRST_CALM = 500.0
SCOPE_SHARE = 0.2
CROSS_SCOPE_SHARE = 0.04
RECURRENCE_SHARE = 4.0
# A change hypothesis that does not gain on the expert fades in this much time.
HYPOTHESIS_LIFE = 200.0
# The share of a weight that a change keeps: one of everything, which is slight and total in turn, and one of a field.
KEPT_OF_EVERYTHING = 0.7, 0.0
KEPT_OF_FIELD = 0.2
# A change in one field has the variance of its prior, or this many times the first guess at that, up to the signal.
FIELD_CHANGE = 5.0
# The variance of a change in one arm's own effect, and in the level.
ARM_CHANGE = 2.0
LEVEL_CHANGE = 9.0
# How far the level may be from what it was when it comes back, or when tastes do.
LEVEL_ON_RETURN = 0.2
# A level that is this far from the usual one, in log odds, means that something is broken.
BROKEN = 3.0
