"""Regret, detection and coverage. Each program is seeded, and repeats figures that the manual quotes."""
