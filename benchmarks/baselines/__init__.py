"""The peers: what a team would use instead, each with the grid of settings over which it is tuned."""
