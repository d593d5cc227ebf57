"""A simulated shop that talks to a real service, for `denband demo`."""
