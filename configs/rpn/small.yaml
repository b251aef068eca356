# A narrow network on fewer points, which learns in a few minutes on two CPU cores.
model:
  points: 128
  point_widths: [32, 64, 256]
  dense_widths: [256, 128]
  dropout_keep: 1
  norm_decay_every: 300
data:
  rotation_deg: 20
train:
  steps: 5000
  batch_per_tower: 32
optimizer:
  learning_rate: 0.005
  schedule: {kind: polynomial, end_rate: 1e-4}
  average_decay: 0.99
input:
  workers: 1  # extracting a region holds the GIL, so more threads only get in the way
summaries:
  log_every: 50
validation:
  every: 1000
  examples: 2000
