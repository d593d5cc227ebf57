"""The defaults. All are free of units, and docs/algorithm.md says where each enters."""

# Ranking: standard deviations added to the mean, and the weight that makes a hypothesis admissible.
EXPLORATION = 1.1
DENSE_EXPLORATION = 0.7
SPARSE_COUNT_EXPLORATION = 1.5
ADMISSIBLE = 0.003
# With sparse rows, an arm's bound widens once the rounds to come are this many times its showings.
ROUNDS_PER_SHOWING = 5.0
# A taste that has never changed is expected to last this many times its age.
STEADY_FUTURE = 3.0
# What is learned under a drift is of use for this share of the time in which the drift renews it.
USEFUL_SHARE = 0.3

# A believed value this many times further out than any before it means that the units have changed.
NEW_UNITS = 2_500.0

# The prior on coefficients. Counted rewards are expected to vary, between arms, by this share of their squared odds.
COUNTED_SIGNAL = 0.12
MOST_SIGNAL = 1.0
# The share is larger when hits differ in size, as clicks and orders do.
SIZED_SIGNAL = 0.4
# How many features' worth of evidence that first guess counts for.
EFFECT_PSEUDOCOUNT = 5.0
# Columns are taken to share a unit while the variance of their log squares is below this.
SHARED_UNIT = 4.0

# The warm-up: the chance that a row of zeros earns nothing, and a log-normal guess at noise over signal.
THROUGH_ORIGIN = 0.8
NOISE_GUESS = 0.02
NOISE_PRECISION = 0.5

# For counted rewards, the variance of the level in units of the signal.
LEVEL_VARIANCE = 8.0

# Measured rewards: the Student t's tail weight, which is one over its degrees of freedom.
LIGHTEST_TAIL = 0.025
HEAVIEST_TAIL = 0.5
# It grows this fast with the share of errors that lie far out, and starts as if so many errors had been near.
TAIL_SLOPE = 10.0
TAIL_PSEUDOCOUNT = 30.0
TAIL_MEMORY = 2_000.0
# The squared error past which a reward counts for less, even under the lightest tail.
HUBER = 16.0
NOISE_MEMORY = 500.0

# Counted rewards: the least chance of a hit, and of a miss, as shares of the usual ones.
CHANCE_FLOOR = 0.2
CHANCE_HEADROOM = 0.05
# The share of an arm's noise that is taken from the whole stream's, as its own chance is only an estimate.
POOLED_NOISE = 0.35
# A large reward that raises the noise by this factor shows that earlier rewards were trusted too much.
NOISE_JUMP = 1.2

# The auditor: rounds between audits, per unit of noise over signal.
AUDIT_INTERVAL = 2.0
LONGEST_AUDIT_INTERVAL = 128.0
# The chance of each kind of change per audit before any was seen, and how many changes that guess counts for.
HAZARD = 0.0003
HAZARD_PSEUDOCOUNT = 0.15
# How much of each coefficient a shift leaves in place, and how much a reversal does.
SHIFT_KEPT = 0.75
REVERSAL_KEPT = -0.55

# Drift models: the slowest rate of renewal per round, and the factor between neighbours.
SLOWEST_DRIFT = 1e-5
WALK_RATIO = 10.0
TREND_RATIO = 5.0
# The weight with which a drift model starts, and with which a rejected one is tried again.
DRIFT_PRIOR = 0.0002
DRIFT_RESTART = 2e-05
# Both are this many times greater once tastes are seen to drift.
DRIFTING_BOOST = 50.0
# A trend's velocity learns at this share of its position's rate, and forgets at this share of its own.
MOMENTUM = 1.0
DAMPING = 0.05

# Above this weight, the posterior favours the serving expert over all else.
FAVOURED = 0.5
# An expert is rejected when all its drift models together, and the one that last led, fall below these weights.
REJECT_EXPERT = 0.05
REJECT_DRIFT_MODEL = 0.001
# Its successor needs this weight.
ACCEPT_SUCCESSOR = 0.3
# The announcement waits longer by this factor per unit of noise over signal, so that a near miss is not announced.
CONFIRMATION = 12.0
