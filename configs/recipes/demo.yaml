# What `candlewick demo` trains: under a minute on two cores.
model: tiny
inputs: moves
devices: 1
compile: false
window: 128
tokenizer:
  steps: 200
predictor:
  steps: 80  # it would memorise so few bars in a longer run
validation:
  every_steps: 40
