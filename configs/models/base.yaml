# The architecture of Kronos-base.
window: 512
batch_size: 128
tokenizer:
  optimizer: muon
  lr: 1.0e-3
  architecture:
    d_in: 6
    d_model: 256
    ff_dim: 512
    n_heads: 4
    n_enc_layers: 4
    n_dec_layers: 4
    s1_bits: 10
    s2_bits: 10
    group_size: 4
    ffn_dropout_p: 0.0
    resid_dropout_p: 0.0
    attn_dropout_p: 0.0
    beta: 0.05
    gamma0: 1.0
    gamma: 1.1
    zeta: 0.05
predictor:
  optimizer: muon
  lr: 5.0e-4
  weight_decay: 0.05
  architecture:
    n_layers: 12
    d_model: 832
    ff_dim: 2048
    n_heads: 16
    s1_bits: 10
    s2_bits: 10
    ffn_dropout_p: 0.2
    resid_dropout_p: 0.2
    attn_dropout_p: 0.0
    token_dropout_p: 0.0
    learn_te: true
