model: tiny
window: 256
batch_size: 16
tokenizer:
  steps: 2000
predictor:
  steps: 4000
