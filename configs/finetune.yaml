# The defaults of `candlewick finetune`. The architecture comes from the starting model.
window: 512  # at most; never more than the starting model's context
batch_size: 32
tokenizer:
  steps: 0  # frozen
  lr: 1.0e-4
predictor:
  lr: 1.0e-4
  weight_decay: 0.1
validation:
  patience: 3

# Laid over the above when lora.rank is set. Adapters start at zero and need a higher rate.
with_lora:
  predictor:
    lr: 1.0e-3

# Laid over the above when the starting model reads moves.
with_moves:
  calibration:
    effort: 0  # its bands are right as they are

# Laid over the above by `candlewick update`.
for_updates:
  validation:
    windows: 256  # they decide how long to train
    patience: null  # a small gain may only show once the rate has come down
