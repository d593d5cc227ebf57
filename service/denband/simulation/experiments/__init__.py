"""The experiments that `denband simulate` runs. Each takes a `Lab` and returns a `Report`."""
