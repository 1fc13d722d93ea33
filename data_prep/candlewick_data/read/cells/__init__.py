"""From tables to bars: parses times and numbers, and checks the result."""
