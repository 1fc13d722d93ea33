# For a few million bars on a CPU: see docs/recipe.md. Prepare with synthetic.bars=4000000.
model: tiny
window: 256
batch_size: 16
mirror: 0.5
tokenizer:
  steps: 3500
  architecture: {s1_bits: 10, s2_bits: 10}
predictor:
  steps: 3000
  sampled_coarse: 0.0
  hide_dates: true
  architecture: {s1_bits: 10, s2_bits: 10}
