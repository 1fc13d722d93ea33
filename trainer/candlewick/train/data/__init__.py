"""From what `--data` names to the batches of each rank."""
