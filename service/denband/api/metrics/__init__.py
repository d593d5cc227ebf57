"""Prometheus metrics: a replica's own traffic, and what the store knows of groups and placements."""
