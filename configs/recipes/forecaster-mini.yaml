# forecaster-tiny's choices at the mini size, for a GPU and tens of millions of bars. It has not been run on one.
model: mini
inputs: moves
window: 256
batch_size: 256
mirror: 0.6
mixture:
  temperature: 2.0
  synthetic: 0.15
tokenizer:
  steps: 500
predictor:
  steps: 2400
  lr: 3.0e-3
