"""A `Recommender`'s pools: the service's, but each learns every reward of its placement at once."""

from denband.library.groups import Group
from denband.models.model import Model
from denband.models.registry import new_pool
from denband.serving.sharing import sampling
from denband.serving.state.log import Settled
from denband.serving.state.placements import Placement
from denband.serving.train.learning import observations


class PoolModels:
    def __init__(self) -> None:
        self._by_placement: dict[str, Model] = {}

    def for_page(self, placement: Placement, groups: dict[str, Group], group: Group) -> Model | None:
        """The placement's pool, if it should have one now that `group` is among its groups. A new one is not kept."""
        if not placement.settings.shares or len(groups) + (group.name not in groups) < 2:
            return None
        return self._by_placement.get(placement.name) or _seeded(placement, groups)

    def keep(self, placement: str, pool: Model | None) -> None:
        if pool:
            self._by_placement[placement] = pool

    def drop(self, placement: str) -> None:
        self._by_placement.pop(placement, None)

    def learn(self, group: Group, settled: Settled) -> None:
        pool = self._by_placement.get(group.placement)
        if pool and sampling.is_shared(settled):
            pool.learn(observations(pool, [sampling.for_pool(settled, group.name)]))


def _seeded(placement: Placement, groups: dict[str, Group]) -> Model:
    pool = new_pool(placement.settings.parameters, events=bool(placement.settings.events))
    seed = sampling.seed({name: list(group.log) for name, group in groups.items()})
    pool.learn(observations(pool, seed))
    return pool
