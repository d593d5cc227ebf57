"""Keeps one group's change of taste, or its lies, from passing for everybody's.

A group *dissents* while the pool's errors on its rewards keep one sign. The pool then learns only a few of them, so the
other groups outweigh it however busy it is. If the errors on the others' rewards keep one sign too, the pool itself is
wrong, and for a while it learns from all.
"""

from msgspec import Struct, field

# In standard errors.
DISSENT = 3.5
ACCORD = 1.5
GENERAL_DISSENT = 3.0
# Of a dissenter's rewards, one in this many is learned.
STRIDE = 16
# In rewards.
MEMORY = 64
NOISE_MEMORY = 500
AMNESTY = 1_000
# A few errors are far from Gaussian, so they are judged as if there had been this many more.
FEW = 8.0

_KEPT = 1 - 1 / MEMORY


class Errors(Struct, array_like=True, gc=False):
    """A fading sum of errors, and its variance in units of the noise."""

    total: float = 0.0
    weight: float = 0.0

    def add(self, error: float) -> None:
        self.total = _KEPT * self.total + error
        self.weight = _KEPT**2 * self.weight + 1

    def exceed(self, standard_errors: float, noise: float) -> bool:
        return self.total**2 > standard_errors**2 * noise * (self.weight + FEW)


class Stance(Struct, array_like=True, gc=False):
    """One group's."""

    errors: Errors = field(default_factory=Errors)
    dissents: bool = False


class Dissent(Struct, array_like=True, gc=False):
    # The mean squared error, and how many rewards it rests on.
    noise: float = 0.0
    count: int = 0
    # Of the groups that do not dissent, since one last began to.
    others: Errors = field(default_factory=Errors)
    amnesty: int = 0

    def hears(self, stance: Stance, turn: int) -> bool:
        """Whether a group's reward is learned, given how many it has had."""
        return not stance.dissents or self.amnesty > 0 or not turn % STRIDE

    def observe(self, stance: Stance, error: float) -> None:
        self.count = min(self.count + 1, NOISE_MEMORY)
        self.noise += (error**2 - self.noise) / self.count
        stance.errors.add(error)
        dissented = stance.dissents
        stance.dissents = stance.errors.exceed(ACCORD if dissented else DISSENT, self.noise)
        self.amnesty -= self.amnesty > 0
        if not stance.dissents:
            self.others.add(error)
            if self.others.exceed(GENERAL_DISSENT, self.noise):
                self.amnesty = AMNESTY
        elif not dissented:
            self.others = Errors()
