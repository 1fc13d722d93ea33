# Change any value with a setting, such as cleaning.frequencies.1h.min_bars=128.
# Shards and bundles record these rules, and forecasts, calibration and studies use the recorded ones.

# A gap in time cuts a series if it is longer than both of these.
halt_days: 14.0
halt_bars: 3
# Training drops a bar whose high is more than this many times its low. An open, high or low that is this many
# times beyond the closes around it is a bad tick, whatever the volume.
max_range: 5.0

# From the Kronos paper. A frequency that is not listed takes the nearest row.
#   min_bars         the shortest segment that is kept
#   max_jump         the largest |open / previous close - 1| that is no jump. Training cuts at every jump
#   max_zero_volume  the longest run of bars without volume that is kept
#   max_unchanged    the longest run of bars that repeat the previous close that is kept
frequencies:
  1min:  {min_bars: 2048, max_jump: 0.10, max_zero_volume: 15, max_unchanged: 45}
  5min:  {min_bars: 1024, max_jump: 0.15, max_zero_volume: 3, max_unchanged: 10}
  10min: {min_bars: 512, max_jump: 0.15, max_zero_volume: 3, max_unchanged: 6}
  15min: {min_bars: 512, max_jump: 0.15, max_zero_volume: 2, max_unchanged: 5}
  20min: {min_bars: 512, max_jump: 0.15, max_zero_volume: 2, max_unchanged: 5}
  30min: {min_bars: 512, max_jump: 0.20, max_zero_volume: 2, max_unchanged: 3}
  40min: {min_bars: 256, max_jump: 0.20, max_zero_volume: 1, max_unchanged: 3}
  1h:    {min_bars: 256, max_jump: 0.20, max_zero_volume: 1, max_unchanged: 3}
  2h:    {min_bars: 128, max_jump: 0.25, max_zero_volume: 1, max_unchanged: 3}
  4h:    {min_bars: 128, max_jump: 0.25, max_zero_volume: 1, max_unchanged: 3}
  1d:    {min_bars: 128, max_jump: 0.30, max_zero_volume: 1, max_unchanged: 3}
  1w:    {min_bars: 16, max_jump: 0.50, max_zero_volume: 0, max_unchanged: 2}
