"""What this worker has answered since the metrics last collected it."""

from collections import Counter

# By event and placement id. The id is empty where the placement is unknown.
Events = Counter[tuple[str, bytes]]
