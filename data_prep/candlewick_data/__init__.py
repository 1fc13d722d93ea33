"""Read, clean, split and shard candles. Nothing here needs torch."""
