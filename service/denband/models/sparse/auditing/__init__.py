"""Noticing that the expert is wrong, and what follows: a correction, a change point, or an old expert's return."""
