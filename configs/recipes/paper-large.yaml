# The paper's pretraining of Kronos-large. Its peak rate, weight decay and dropouts are in the size preset.
# The paper gives no batch size or length: these make one pass over its 12.1 billion bars.
model: large
window: 512
batch_size: 384
tokenizer:
  optimizer: adamw
  steps: 50000
  warmup_steps: 15000
predictor:
  optimizer: adamw
  steps: 62000
  warmup_steps: 15000
  sampled_coarse: 1.0
