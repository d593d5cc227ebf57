"""A policy over rows of numbers: plain lists, and for the other policies the most useful crosses too."""
