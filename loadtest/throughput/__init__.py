"""The parts of the throughput test: requests, wrk, probes, the peer and the results."""
