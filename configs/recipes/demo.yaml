# What `candlewick demo` trains: about a minute on two cores.
model: tiny
inputs: moves
devices: 1
compile: false
window: 128
tokenizer:
  steps: 400
predictor:
  steps: 200  # it would memorise so few bars in a longer run
validation:
  every_steps: 50
