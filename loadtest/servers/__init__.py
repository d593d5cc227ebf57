"""Real servers on loopback, for the load tests and the test suite."""
