# For `evaluate`: the paper's contexts, horizons and sampling for price series and returns.
# For its volatility task, add kronos.temperature=0.9 kronos.paths=1.
frequencies: [5min, 10min, 15min, 20min, 40min, 1h, 2h, 4h, 1d]
spans:
  5min: {context: 480, horizon: 96}
  10min: {context: 240, horizon: 48}
  15min: {context: 160, horizon: 32}
  20min: {context: 120, horizon: 24}
  40min: {context: 90, horizon: 24}
  1h: {context: 80, horizon: 12}
  2h: {context: 60, horizon: 12}
  4h: {context: 90, horizon: 18}
  1d: {context: 40, horizon: 12}
kronos: {temperature: 0.6, top_p: 0.9, paths: 10, calibrated: false}
diagnostics: false
