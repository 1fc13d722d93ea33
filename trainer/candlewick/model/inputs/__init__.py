"""What a model reads of bars: z-scored price levels, as in the paper, or moves."""
