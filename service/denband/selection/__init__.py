"""From scores to a slate and its true probabilities."""
