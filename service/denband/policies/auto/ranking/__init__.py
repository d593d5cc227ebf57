"""From an ensemble to the bounds by which arms are ranked."""
