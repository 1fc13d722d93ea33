"""Judges models: walk-forward scores, a backtest and an audit."""
