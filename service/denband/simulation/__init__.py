"""Environments, the papers' baselines and their experiments."""
