"""A policy for the most useful features, and independent weights for the long tail."""
