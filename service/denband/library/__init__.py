"""The learner in the caller's own process, with no server or store."""
