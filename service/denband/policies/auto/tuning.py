"""The defaults. All are free of units, and docs/algorithm.md says where each enters."""

# Ranking: standard deviations added to the mean, and the weight that makes an account admissible.
EXPLORATION = 1.1
DENSE_EXPLORATION = 0.7
SPARSE_COUNT_EXPLORATION = 1.5
ADMISSIBLE = 0.003

# A value this many times further out than any before it is a stray.
FENCE = 50.0

# The prior on weights. Counted rewards are expected to vary, between arms, by this share of their squared odds.
COUNTED_SIGNAL = 0.12
MOST_SIGNAL = 1.0
# How many features' worth of evidence that first guess counts for.
SPREAD_CONFIDENCE = 5.0
# Columns are taken to share a unit while the variance of their log squares is below this.
SHARED_UNIT = 4.0

# The warm-up: the chance that a row of zeros earns nothing, and a log-normal guess at noise over signal.
THROUGH_ORIGIN = 0.8
NOISE_GUESS = 0.02
NOISE_CONFIDENCE = 0.5

# For counted rewards, the variance of the level in units of the signal.
LEVEL_DOUBT = 8.0

# Measured rewards: the Student t's degrees of freedom, and the squared error past which a reward counts for less.
FREEDOM = 40.0
HUBER = 16.0
NOISE_MEMORY = 500.0

# Counted rewards: the least chance of a hit, and of a miss, as shares of the usual ones.
CHANCE_FLOOR = 0.2
CHANCE_HEADROOM = 0.05
# The share of an arm's noise that is taken from the whole stream's, as its own chance is only an estimate.
POOLED_NOISE = 0.35

# Rivals: rounds between audits, per unit of noise over signal.
STRIDE = 2.0
LONGEST_STRIDE = 128.0
# The chance of each kind of change per audit before any was seen, and how many changes that guess counts for.
HAZARD = 0.0003
HAZARD_CONFIDENCE = 0.15
# How much of each weight a shift leaves in place.
SHIFT_KEPT = 0.75

# Paces: the slowest rate of renewal per round, and the factor between neighbours.
SLOWEST_PACE = 1e-5
WALK_RATIO = 10.0
TREND_RATIO = 5.0
# The weight with which a pace starts, and with which a refuted one is tried again.
PACE_CHANCE = 0.0002
PACE_RETRY = 2e-05
# Both are this many times greater once tastes are seen to drift.
RESTLESS = 50.0
# A trend's velocity learns at this share of its position's rate, and forgets at this share of its own.
MOMENTUM = 1.0
DAMPING = 0.05

# An expert is replaced when all its paces together, and the one that last led, fall below these weights.
OUTVOTED = 0.05
REFUTED = 0.001
# A successor's trial is longer by this factor per unit of noise over signal, so that a near miss is not announced.
PATIENCE = 12.0
