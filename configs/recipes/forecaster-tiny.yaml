# For a few million bars, in under 20 minutes of one core. docs/recipe.md says how to prepare them.
model: tiny
inputs: moves
window: 128
batch_size: 64
mirror: 0.6
mixture:
  temperature: 2.0
  synthetic: 0.15
tokenizer:
  steps: 500
predictor:
  steps: 2600
  lr: 1.4e-2
  architecture: {ff_dim: 192}
validation:
  every_steps: 650
  windows: 512
