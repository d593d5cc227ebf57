"""Settling decisions into each group's log, and learning the log."""
