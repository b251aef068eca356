# The published network, trained on KITTI's object benchmark. Needs a GPU.
train:
  steps: 500000
  batch_per_tower: 512
optimizer:
  learning_rate: 0.005
  schedule: {kind: exponential, epochs: 128, factor: 0.8, end_rate: 1e-4}
  average_decay: 0.999
input:
  processes: true  # extracting a region holds the GIL
summaries:
  log_every: 100
  histograms_every: 100
  trace_every: 1000
validation:
  every: 5000
  examples: 10000
checkpoints:
  every: 5000
  keep: 20
