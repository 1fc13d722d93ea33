# For `finetune`, when `audit` finds a pull to the mean. The defaults do not remove one: the tokenizer must
# learn prices far from the context's mean, which whole-window statistics never showed it.
# The rates suit the tiny size. For a larger one, go no higher than its preset in configs/models/.
batch_size: 16
tokenizer:
  steps: 800
  lr: 3.0e-3
predictor:
  steps: 1200
  lr: 2.0e-3
