# For `candlewick finetune`: continues a model at a context of 2,048 bars.
window: 2048
tokenizer:
  steps: 1000  # it has not seen positions past its context either
predictor:
  lr: 2.0e-4
validation:
  patience: 5
