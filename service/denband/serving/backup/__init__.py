"""Copying a live store to a file, and back."""
