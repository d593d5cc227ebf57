"""Teaching a running service by importing history."""

from datetime import timedelta
from random import Random

from loadtest.servers.processes import eventually

SEASON = 300


def teach(client, placement, decisions):
    client.add_history(placement, list(decisions))
    eventually(lambda: not any(group["waiting"] for group in client.groups(placement)["groups"]))


def seasons(group, winners, arms="ab", start=None, *, favoured=False):
    """Each winner has a season. With a `start` there is a decision a minute. A `favoured` winner is shown most."""
    rng = Random(0)
    for turn, wanted in enumerate(winner for winner in winners for _ in range(SEASON)):
        arm = rng.choice([wanted, *arms] if favoured else arms)
        time = start and (start + timedelta(minutes=turn)).isoformat()
        yield {"group": group, "candidates": [arm], "rewards": [(arm == wanted) + rng.gauss(0, 0.1)], "time": time}
