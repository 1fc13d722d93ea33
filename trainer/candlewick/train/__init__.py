"""Pretraining and fine-tuning: one pipeline, which trains the tokenizer and then the predictor."""
