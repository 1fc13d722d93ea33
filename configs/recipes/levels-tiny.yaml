# The best settings found for levels on a CPU, for a model that the official code must load.
model: tiny
window: 256
batch_size: 16
mirror: 0.5
tokenizer:
  steps: 3000
  move_weight: 5.0
  architecture: {d_model: 32, ff_dim: 64, n_enc_layers: 4, n_dec_layers: 3, s1_bits: 10, s2_bits: 10}
predictor:
  steps: 3400
  sampled_coarse: 0.0
  hide_dates: true
  architecture: {s1_bits: 10, s2_bits: 10}
