"""The traffic on which learning is scored."""
