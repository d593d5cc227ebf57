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
# With sparse rows, the effect variance is at least this share of the largest squared effect, present or past.
LARGEST_EFFECT_SHARE = 0.15
# For counted rewards it also begins at this share of the noise, or more. That bound halves in so many hits.
SPARSE_SIGNAL, SPARSE_SIGNAL_HITS = 0.1, 100.0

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

# A swinging level: its variance, the share of it that the slower model renews in a round, and the faster's multiple.
SWING_VARIANCE = 0.15
SLOWEST_SWING = 3e-5
SWING_RATIO = 10.0
# As for a trend.
SWING_MOMENTUM = 0.5
SWING_DAMPING = 0.3
# The weight with which a model of it starts, and with which a rejected one is tried again.
SWING_PRIOR = 0.015
SWING_RESTART = 3e-4
# It keeps within these multiples of its centre.
LOWEST_SWING, HIGHEST_SWING = 0.4, 2.5

# The odds that a sudden rise, a fall and the level's return gain between audits. A sample checks the first two.
RISE_HAZARD = 0.01
FALL_HAZARD = 0.003
RETURN_HAZARD = 0.01
# Such a hypothesis is born again when its odds are below this share of that gain.
REBIRTH = 0.5
# First guesses at how many times a move multiplies the odds of a hit, and their relative variance.
USUAL_RISE = 2.0
USUAL_FALL = 0.4
SIZE_VARIANCE = 0.1
# The share of the rewards' variance by which a measured level may return to another place.
RETURN_VARIANCE = 0.03
# Rewards this many times their usual size say nothing of tastes.
BROKEN_MULTIPLE = 4.0
# The share of serving copies that show an arm at random while a fall or a rise is suspected, and while it is low.
PROBING_IN_DOUBT = 0.3
PROBING_ON_RISE = 0.1
PROBING_WHILE_LOW = 0.1
# Rows are few if this share of the latest ones were among the recent rows.
FEW_ROWS = 0.6
# Copies then probe in proportion to how far hits fall short of their mean, beyond a share that is usual,
PROBING_PER_SHORTFALL, USUAL_SHORTFALL = 0.3, 0.1
# and to the square root of the chance of a change between audits.
PROBING_UNDER_CHANGE = 0.45
# This share of copies show the old leader, for so many audits after the expert was favoured, unless it weighs less.
RETRIAL_SHARE, RETRIAL_AUDITS, CONVICTED = 0.2, 50, 0.02

# A level shift must multiply counted rewards by this much, or move measured ones by this many standard deviations.
LEAST_MULTIPLE = 1.6
LEAST_MEASURED_SHIFT = 0.75
# A level is accepted after this many rewards that do not repeat the one before.
LONGEST_TIME_OFF = 5_000
# The odds that a rise, a fall and a return need.
RISE_ODDS, FALL_ODDS, RETURN_ODDS = 6.0, 18.0, 5.0
# The level is back when it is within this multiple of the usual one, or as many times further for measured rewards.
NEAR_USUAL = 2.0

# Short of rejection, a reversal counts if the expert has weighed under this, has not been favoured for this many
# audits, and had learned this many rewards before.
DOUBT_EXPERT = 0.15
LASTING_DOUBT = 8
LEAST_TENURE = 200
# A new lead is at least this share of the arms' spread.
LEAST_LEAD = 0.2
# In standard errors: the new lead if the expert is rejected, the same if it is in doubt, and the old lead.
CLEAR_LEAD, CLEAR_IN_DOUBT, CLEAR_BEFORE = 2.0, 2.5, 1.0
# While a swing weighs more than this, it too must see the new lead, by this many standard errors.
SWING_REFUTED, CLEAR_IN_SWING = 0.02, 1.0
# No change is announced while a level shift that is being sampled has these odds.
SHIFT_REFUTED = 0.05
# A reversal may take this many times as long to show as the rejection did.
PATIENCE = 8.0

# Among few rows, a drift can reverse an order if the variance that it renews in a round is this share of the noise.
FAST_DRIFT = 5e-6
# The lead must then have moved by so many standard errors.
CLEAR_MOVE = 3.0
# So must a fallen leader's, which was this clear, if after so many audits no other row has taken its place.
CLEAR_BEFORE_FALL, AUDITS_FOR_NEW_LEADER = 2.0, 16
# A retired expert is recalled if it weighs this share of the successor, and sees this share of the new leads.
LEAST_RECALL_ODDS, LEAST_AGREEMENT = 0.01, 0.7
# The share of the prior variance by which a taste that returns may differ from what it was.
RECALL_VARIANCE = 0.3
