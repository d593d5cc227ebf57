"""Readers of decision logs. Each streams, and names a bad row by its line and column."""
