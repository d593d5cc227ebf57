"""Load, fault and soak tests. Each starts what it needs on loopback and ends it again."""
