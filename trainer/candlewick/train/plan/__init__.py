"""Settles a run's settings for its data and its hardware, before any training."""
