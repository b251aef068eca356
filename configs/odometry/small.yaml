# A narrow network on coarse frames, for two CPU cores. The run is too short to learn the scale of
# the inputs and outputs (hence `normalise`), or to learn only from gradients that pass through
# the filter (hence `measurement_weight`).
model:
  channel_scale: 0.125
  lstm_units: 64
  dropout: false
  normalise: true
data:
  window: 4
loss:
  mix: {0: 0.01}
  motion_angle_weight: 1
  measurement_weight: 1
train:
  steps: 2000
  batch_per_tower: 8
learning:
  noise_rate_multiplier: 0.02
optimizer:
  learning_rate: 2e-3
  clip_norm: 2
  schedule: {kind: polynomial, warmup_steps: 20}
validation: {every: 500}
checkpoints: {every: 500}
