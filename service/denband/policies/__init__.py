"""Policies: arrays in, arrays out, with no clock, I/O or global generator."""
