"""Walk-forward testing: a model that is updated for each period, beside the same model left frozen."""
