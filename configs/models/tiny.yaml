# For demos, tests and machines without a GPU.
window: 256
batch_size: 16
tokenizer:
  optimizer: muon
  lr: 1.2e-2
  architecture:
    d_in: 6
    d_model: 64
    ff_dim: 128
    n_heads: 2
    n_enc_layers: 2
    n_dec_layers: 2
    s1_bits: 8
    s2_bits: 8
    group_size: 2
    ffn_dropout_p: 0.0
    resid_dropout_p: 0.0
    attn_dropout_p: 0.0
    beta: 0.05
    gamma0: 1.0
    gamma: 1.1
    zeta: 0.05
predictor:
  optimizer: muon
  lr: 1.6e-2
  weight_decay: 0.1
  beta1: 0.8
  architecture:
    n_layers: 2
    d_model: 64
    ff_dim: 128
    n_heads: 2
    s1_bits: 8
    s2_bits: 8
    ffn_dropout_p: 0.0
    resid_dropout_p: 0.0
    attn_dropout_p: 0.0
    token_dropout_p: 0.0
    learn_te: true
