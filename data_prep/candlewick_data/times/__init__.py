"""Time: frequencies, zones, dates in text, and the timestamps that follow a history."""
