# forecaster-tiny's choices at the mini size, sized for five minutes of one H100. It has not been run on one.
model: mini
window: 256
batch_size: 128
mirror: 0.5
tokenizer:
  steps: 4000
  move_weight: 5.0
  lr: 3.0e-3
predictor:
  steps: 2400
  lr: 3.0e-3
  sampled_coarse: 0.0
  hide_dates: true
