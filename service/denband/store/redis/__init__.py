"""The Redis adapter, for one server, Sentinel or Cluster."""
