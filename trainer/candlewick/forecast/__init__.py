"""Sampling paths from a model, calibrating them and reading them."""
