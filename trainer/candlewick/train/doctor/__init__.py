"""`candlewick doctor`, which proves that a machine trains and forecasts correctly."""
