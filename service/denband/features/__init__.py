"""Requests' features as arrays, and the model that puts a policy behind them."""
