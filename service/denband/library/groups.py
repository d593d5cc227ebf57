"""One group of a `Recommender`: the service's ensemble, with its log in memory."""

import time
from collections import deque
from itertools import islice

from msgspec import Struct

from denband.features.stored import stored_size
from denband.models.model import Model, Observation
from denband.models.registry import new_model
from denband.policies.policy import Parameters
from denband.serving.admin.views import GroupView, group_view
from denband.serving.state.log import Outcomes, Settled
from denband.serving.state.placements import Placement, Settings
from denband.serving.train.ensemble import Ensemble, switch_to
from denband.serving.train.learning import observations
from denband.serving.train.switching import MOST_SHELVED

_OBSERVATION_BYTES = 250


class _Shelved(Struct):
    """A model that a change of policy put aside, and how many of the group's rewards had come by then."""

    model: Model
    parameters: Parameters
    learned: int

    def runs(self, settings: Settings) -> bool:
        return (self.model.name, self.parameters) == (settings.policy, settings.parameters)


class Group:
    def __init__(self, placement: Placement, name: str) -> None:
        self.list_length: int | None = None
        self.decisions = 0
        self._dropped = 0
        self._ensemble = Ensemble.under(placement, name)
        # The latest observations, for the next policy to learn.
        self._log: deque[Observation] = deque()
        self._log_bytes = 0
        self._shelf: list[_Shelved] = []

    @property
    def placement(self) -> str:
        return self._ensemble.summary.placement

    @property
    def model(self) -> Model:
        return self._ensemble.model

    def view(self) -> GroupView:
        ensemble = self._ensemble
        return group_view(ensemble.summary, ensemble.changes, decisions=self.decisions, dropped=self._dropped)

    def learn(self, settled: Settled, settings: Settings) -> None:
        entry = Outcomes(time.time(), [settled])
        self._ensemble.apply(entry)
        for observation in observations(entry):
            self._log.append(observation)
            self._log_bytes += _size(observation)
        while self._log_bytes > settings.retention_megabytes * 2**20:
            self._log_bytes -= _size(self._log.popleft())

    def count_settled(self, *, dropped: bool) -> None:
        """One decision waits for nothing more."""
        self._ensemble.summary.settled += 1
        self._dropped += dropped

    def switch(self, placement: Placement) -> None:
        """Go on with the placement's new policy. Its model, new or off the shelf, learns what it has missed."""
        settings, ensemble = placement.settings, self._ensemble
        successor = next((shelved for shelved in self._shelf if shelved.runs(settings)), None)
        if successor is None:
            successor = _Shelved(new_model(settings.policy, settings.parameters), settings.parameters, 0)
        missed = ensemble.summary.learned - successor.learned
        successor.model.learn(list(islice(self._log, max(len(self._log) - missed, 0), None)))

        others = [shelved for shelved in self._shelf if shelved is not successor]
        outgoing = _Shelved(ensemble.model, ensemble.parameters, ensemble.summary.learned)
        self._shelf = [*others, outgoing][-MOST_SHELVED:]
        ensemble.apply(switch_to(placement, successor.model))


def _size(observation: Observation) -> int:
    return _OBSERVATION_BYTES + stored_size(observation.features) + stored_size(observation.context)
