"""The top-k backtest: prices, signals, the strategy and its performance."""
