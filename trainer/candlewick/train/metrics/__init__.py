"""What training measures, and where it is written."""
