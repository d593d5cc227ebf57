"""The store interface, its Redis and SQLite adapters, and the versioned codec."""
