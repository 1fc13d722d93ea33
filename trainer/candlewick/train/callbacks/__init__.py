"""What happens between optimizer steps, one concern to a callback. `stage.py` gives their order."""
