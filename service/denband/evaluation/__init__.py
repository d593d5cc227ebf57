"""Off-policy estimates, and replay of logs."""
