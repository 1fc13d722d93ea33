# The architecture of Kronos-small.
window: 512
batch_size: 64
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
  lr: 1.0e-3
  weight_decay: 0.01
  architecture:
    n_layers: 8
    d_model: 512
    ff_dim: 1024
    n_heads: 8
    s1_bits: 10
    s2_bits: 10
    ffn_dropout_p: 0.25
    resid_dropout_p: 0.25
    attn_dropout_p: 0.1
    token_dropout_p: 0.1
    learn_te: true
