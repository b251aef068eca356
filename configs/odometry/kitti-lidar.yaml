# The published recipe for KITTI's LiDAR scans. An epoch is 240 steps on one tower.
model:
  sensor: lidar
  height: 64
  width: 1152
data:
  sequences: ["00", "01", "02", "04", "05", "06", "07"]
train:
  steps: 1000000  # `epochs` ends the run
  epochs: 200
  batch_per_tower: 16
learning:
  epoch_rates: {50: 2e-5, 100: 4e-6, 135: 8e-7, 170: 1e-7}
optimizer:
  learning_rate: 1e-4
summaries: {images_every: 240}
validation: {every: 240}
checkpoints: {every: 1200, keep: 2}
