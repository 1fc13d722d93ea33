"""A training step: the Lightning module that takes it, its losses, and what makes it fast."""
