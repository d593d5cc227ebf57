"""What to announce once the serving expert is in doubt. This is rare, so it is not compiled."""
