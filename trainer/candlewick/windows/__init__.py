"""Windows of a series: the cut at an origin, the draw of held-out windows, and their scores."""
