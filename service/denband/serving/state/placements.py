"""Placements' settings. One record holds them all, and each worker follows it."""

import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from msgspec import Meta, Struct, convert, field, structs

from denband import limits
from denband.errors import InvalidInputError
from denband.policies.registry import DEFAULT_POLICY, POLICY_NAMES, policy_named
from denband.serving.requests import Reward
from denband.serving.state import keys
from denband.store import codec
from denband.store.interface import Store
from denband.store.operations import Operation, get, put, require_value

DAY = 86_400

Share = Annotated[float, Meta(ge=0, le=1)]


class Settings(Struct, forbid_unknown_fields=True, frozen=True):
    policy: Annotated[str, Meta(extra_json_schema={"enum": list(POLICY_NAMES)})] = DEFAULT_POLICY
    parameters: Annotated[dict[str, float], Meta(description="The policy's own. A new policy starts with none.")] = {}
    epsilon: Annotated[Share, Meta(description="The share of live decisions that are uniformly random.")] = 0.0
    rollout: Annotated[Share, Meta(description="The share of requests with `logged` that the bandit decides.")] = 0.0
    shadow_exploration: Annotated[Share, Meta(description="The share of shadow traffic shown a random arm.")] = 0.0
    reward_window_seconds: Annotated[float, Meta(gt=0, le=30 * DAY, description="How long a reward may take.")] = 600.0
    missing_reward: Annotated[Reward, Meta(description="What silence counts as; null drops it.")] | None = 0.0
    keep_candidates: Annotated[bool, Meta(description="Log every candidate, so that exports can compare policies.")] = (
        False
    )
    retention_megabytes: Annotated[float, Meta(gt=0, le=10_000, description="Each group's log for export.")] = 32.0


class Placement(Struct, array_like=True, frozen=True):
    name: str
    settings: Settings = Settings()
    # These rise when the policy or its parameters change, and when registered items do.
    policy_revision: int = 0
    items_revision: int = 0


class Registry(Struct, array_like=True):
    # Signs decision ids and hashes users.
    salt: bytes
    placements: dict[bytes, Placement] = {}
    # New after a flush or a restore, when revisions may repeat.
    epoch: bytes = field(default_factory=lambda: os.urandom(8))


UNKNOWN = Placement("")


class Placements:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stamp: bytes | None = None
        self.salt = os.urandom(16)
        self.by_id: dict[bytes, Placement] = {}
        self.epoch = b""
        self.synced = False

    def settings(self, placement: bytes) -> Settings:
        return self.by_id.get(placement, UNKNOWN).settings

    def longest_window(self) -> float:
        return max(placement.settings.reward_window_seconds for placement in (UNKNOWN, *self.by_id.values()))

    async def sync(self, *, urgent: bool = False) -> None:
        """Catch up with the store. An empty one gets this worker's salt, so ids survive a flush."""
        (stamp,) = await self._store.read(get(keys.REGISTRY_STAMP), urgent=urgent)
        while stamp is None or stamp != self._stamp:
            stamp, stored = await self._store.read(get(keys.REGISTRY_STAMP), get(keys.REGISTRY), urgent=urgent)
            registry = codec.decode(stored, Registry) if stored else Registry(self.salt)
            if stamp and stored:
                self._adopt(stamp, registry)
            elif await self._write(stamp, registry, (), urgent):
                return

    async def replace(self, registry: Registry) -> None:
        """Overwrite whatever the store has, readable or not."""
        await self._store.run(_writing(os.urandom(12), Registry(registry.salt, registry.placements)), durable=True)

    async def ensure(self, name: str, *, urgent: bool = False) -> Placement:
        known = self.by_id.get(keys.placement_id(name))
        return known or await self.update(name, lambda placement: (placement, ()), urgent=urgent)

    async def configure(self, name: str, changes: dict[str, Any]) -> Placement:
        return await self.update(name, lambda placement: (_configured(placement, changes), ()))

    async def update(
        self, name: str, change: Callable[[Placement], tuple[Placement, Sequence[Operation]]], *, urgent: bool = False
    ) -> Placement:
        """Create or change a placement, in one transaction with whatever else `change` asks for."""
        placement_id = keys.placement_id(name)
        while True:
            await self.sync(urgent=urgent)
            if placement_id not in self.by_id and len(self.by_id) >= limits.PLACEMENTS:
                raise InvalidInputError("placement", f"there are already {limits.PLACEMENTS:,} placements, the limit")
            placement, operations = change(self.by_id.get(placement_id) or Placement(name))
            if placement == self.by_id.get(placement_id):
                return placement
            registry = Registry(self.salt, self.by_id | {placement_id: placement}, self.epoch)
            if await self._write(self._stamp, registry, operations, urgent):
                return placement

    async def _write(self, old: bytes | None, registry: Registry, also: Sequence[Operation], urgent: bool) -> bool:
        stamp = os.urandom(12)
        transaction = [require_value(keys.REGISTRY_STAMP, old), *_writing(stamp, registry), *also]
        written = await self._store.run(transaction, urgent=urgent, durable=not urgent) is not None
        if written:
            self._adopt(stamp, registry)
        return written

    def _adopt(self, stamp: bytes, registry: Registry) -> None:
        self._stamp, self.synced = stamp, True
        self.salt, self.by_id, self.epoch = registry.salt, registry.placements, registry.epoch


def _writing(stamp: bytes, registry: Registry) -> list[Operation]:
    return [put(keys.REGISTRY, codec.encode(registry)), put(keys.REGISTRY_STAMP, stamp)]


def _configured(placement: Placement, changes: dict[str, Any]) -> Placement:
    old = placement.settings
    # One policy's parameters mean nothing to another.
    cleared: dict[str, Any] = {"parameters": {}} if changes.get("policy", old.policy) != old.policy else {}
    new = convert(structs.asdict(old) | cleared | changes, Settings)
    switched = (new.policy, new.parameters) != (old.policy, old.parameters)
    if switched:
        policy_named(new.policy)(0, **new.parameters)
    return structs.replace(placement, settings=new, policy_revision=placement.policy_revision + switched)
