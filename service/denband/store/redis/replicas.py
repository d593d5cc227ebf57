"""How many replicas must have a durable write before it is confirmed.

Any replica may be promoted, so a write needs all that keep up. One that leaves may just have been promoted, and then
the old primary must confirm nothing more, whatever its other replicas acknowledge. So a replica is still needed for a
while after it was last in step: long enough for news of a failover to arrive, and for as long as one is suspected.

Time is counted in polls, so that a pause of this process, or of the primary, uses none of it up.
"""

import re
from collections import deque

POLL_SECONDS = 0.25
# A replica is in step if it has what the primary had this many polls ago. An idle one reports once a second.
LAG_POLLS = 6
# One that has been silent for longer than this is hung, even if nothing has been written meanwhile.
SILENT_SECONDS = 2
GRACE_POLLS = 10


class Replicas:
    def __init__(self, expected: int = 0) -> None:
        """`expected` replicas are needed at first, even if they have left already."""
        self._primary_offsets = deque([0] * LAG_POLLS, maxlen=LAG_POLLS)
        self._in_step = deque([expected], maxlen=GRACE_POLLS)
        self.needed = expected

    def observe(self, info: dict[str, str], failover_suspected: bool) -> None:
        """Take in one poll of INFO replication."""
        oldest = self._primary_offsets[0]
        self._primary_offsets.append(int(info.get("master_repl_offset", 0)))
        in_step = sum(_is_in_step(replica, oldest) for replica in _listed(info))
        self._in_step.append(max(in_step, self.needed) if failover_suspected else in_step)
        self.needed = max(self._in_step)


def _listed(info: dict[str, str]) -> list[dict[str, str]]:
    """The fields of each replica in INFO replication."""
    lines = [value for name, value in info.items() if re.fullmatch(r"slave\d+", name)]
    return [dict(re.findall(r"(\w+)=([^,]*)", line)) for line in lines]


def _is_in_step(replica: dict[str, str], offset: int) -> bool:
    return (
        replica.get("state") == "online"
        and int(replica.get("offset", -1)) >= offset
        and int(replica.get("lag", 0)) <= SILENT_SECONDS
    )
