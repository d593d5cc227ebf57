"""Routes, auth, metrics and the status page."""
