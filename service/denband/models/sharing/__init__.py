"""How groups learn from each other: a placement's pool, each group's trust in it, and the blend of the two."""
