# What `candlewick demo` trains: about a minute on two cores.
model: tiny
devices: 1
compile: false
window: 128
mirror: 0.5  # two rising indices would teach it that prices rise
tokenizer:
  steps: 600
predictor:
  steps: 600
validation:
  every_steps: 150
