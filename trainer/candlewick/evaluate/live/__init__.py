"""Scores the forecasts in a log, once their outcomes are known."""
