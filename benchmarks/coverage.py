"""The same worlds with the default policy learning as it goes: `python -m tests.evaluation.learner`."""

import numpy as np

from benchmarks.environments.shadow import RISE
from denband.evaluation.report import findings
from denband.evaluation.trial import Trial
from denband.features.offer import Candidate, Offer
from denband.logs.log import Event
from denband.selection.logged import Logged

BETWEEN_LOOKS = 250


def looks(rates, decisions, seed):
    """The findings as a uniform logger's clicks come in."""
    rng, trial, arms = np.random.default_rng(seed), Trial("denband-auto", {}, seed), len(rates)
    offer = Offer([Candidate(arm, features) for arm, features in enumerate(np.eye(arms))])
    for _ in range(decisions // BETWEEN_LOOKS):
        shown = rng.integers(arms, size=BETWEEN_LOOKS)
        clicks = (rng.random(BETWEEN_LOOKS) < np.take(rates, shown)).astype(float)
        pairs = zip(shown.tolist(), clicks.tolist(), strict=True)
        trial.run("", [Event(0, 0, None, "", offer, Logged(arm, 1 / arms), [arm], [r], 0, False) for arm, r in pairs])
        yield findings(trial.tallies[""].sums())


if __name__ == "__main__":
    ties = [[found.lift for found in looks([0.05] * 10, 10_000, seed)] for seed in range(200)]
    covered = np.mean([all(lift.low <= 0 <= lift.high for lift in run) for run in ties])
    better = np.mean([any(lift.low > 0 for lift in run) for run in ties])
    print(f"No difference, 200 runs of 10,000: lift always covered in {covered:.1%}, ever above zero in {better:.1%}")
    rises = [next((f.decisions for f in looks(RISE, 100_000, seed) if f.verdict == "better"), 0) for seed in range(30)]
    called = list(filter(None, rises))
    print(f"5% to 7%, 30 runs of 100,000: better in {len(called)}, after a median of {np.median(called):,.0f}")
