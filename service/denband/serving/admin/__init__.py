"""Inspecting, exporting and repairing groups."""
