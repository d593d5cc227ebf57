"""Stated limits on input. Each is set above real use; docs/limits.md lists them."""

BODY_BYTES = 16 * 2**20
NAME_LENGTH = 256
CANDIDATES = 10_000
SLOTS = 100
LIST_LENGTH = 4_096
FEATURES = 1_024
NESTING = 8
MAGNITUDE = 1e15
BATCH = 10_000
PLACEMENTS = 1_000
GROUPS = 100_000
ITEMS = 1_000_000
