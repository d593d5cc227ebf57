"""Taking rewards in."""
