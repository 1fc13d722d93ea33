"""From bytes to tables: finds files, and opens each kind."""
