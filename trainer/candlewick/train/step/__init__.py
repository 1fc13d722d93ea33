"""The parts of the step that `module.py` takes: the losses, the optimizer, and what makes them fast."""
