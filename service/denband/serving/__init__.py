"""The use cases: decide, join rewards, learn, inspect."""
