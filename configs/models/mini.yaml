# The architecture of Kronos-mini. Its released context is 2048; the long-context recipe gets there.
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
    group_size: 5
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
    n_layers: 4
    d_model: 256
    ff_dim: 512
    n_heads: 4
    s1_bits: 10
    s2_bits: 10
    ffn_dropout_p: 0.2
    resid_dropout_p: 0.2
    attn_dropout_p: 0.0
    token_dropout_p: 0.0
    learn_te: true
