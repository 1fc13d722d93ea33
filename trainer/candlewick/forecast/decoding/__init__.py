"""From contexts to sampled paths: batches, caches, the sampling of tokens and the repair of bars."""
