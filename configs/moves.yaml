# Laid over the size preset when `pretrain` has inputs=moves.
inputs: moves
mirror: 1.0
tokenizer:
  optimizer: muon
  lr: 2.0e-2
  final_lr_share: 0.0
  architecture:
    inputs: moves
    d_in: 5
    d_model: 32
    ff_dim: 64
    n_heads: 2
    n_enc_layers: 3
    n_dec_layers: 3
    s1_bits: 8
    s2_bits: 8
    group_size: 4
predictor:
  sampled_coarse: 0.0
  final_lr_share: 0.0  # noise that is left in the weights becomes a false view on direction
  architecture:
    inputs: moves
    s1_bits: 8
    s2_bits: 8
calibration:
  effort: 0
