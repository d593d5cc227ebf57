"""The ways in which a Redis can be set up to lose state."""

EVICTION, NO_PERSISTENCE, UNKNOWN = "eviction", "no_persistence", "unknown"

# Each risk, and its cure.
RISKS = {
    EVICTION: "Redis may evict denband's keys when it is full: set maxmemory-policy to noeviction",
    NO_PERSISTENCE: (
        "Redis has neither an append-only file nor a replica, so a restart loses state:"
        " set appendonly to yes, or add a replica"
    ),
    UNKNOWN: "Redis refuses INFO, so its eviction, persistence and replicas are unknown: allow INFO (+info in its ACL)",
}


def shown_by(info: dict[str, str] | None) -> set[str]:
    """One primary's risks. They come from INFO, because managed services forbid CONFIG."""
    if info is None:
        return {UNKNOWN}
    risks = set()
    # The volatile policies evict too, since some of denband's keys expire.
    if info.get("maxmemory") != "0" and info.get("maxmemory_policy", "noeviction") != "noeviction":
        risks.add(EVICTION)
    if info.get("aof_enabled") == "0" and info.get("connected_slaves", "0") == "0":
        risks.add(NO_PERSISTENCE)
    return risks


def refusal(risks: set[str]) -> str:
    cures = "; ".join(RISKS[risk] for risk in sorted(risks))
    return (
        f"{cures}. To serve beyond loopback all the same, pass --allow-unsafe-redis or set DENBAND_ALLOW_UNSAFE_REDIS=1"
    )
