# For `evaluate`: the paper's lengths for generated candles. It scores one market at a time: set `classes`.
frequencies: [15min, 1d]
spans:
  15min: {context: 120, horizon: 96}
  1d: {context: 96, horizon: 35}
windows: 12000
kronos: {top_p: 0.95, paths: 1, calibrated: false}
baselines: [last-price]
