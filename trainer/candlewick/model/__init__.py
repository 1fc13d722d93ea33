"""The tokenizer, the predictor and the files that hold them."""
