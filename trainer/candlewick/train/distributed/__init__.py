"""Starts the ranks, keeps them in agreement, and spreads the model over them."""
