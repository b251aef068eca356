# The published recipe for KITTI's colour camera. An epoch is 966 steps on one tower.
extends: kitti-lidar
model:
  sensor: camera
  height: 384
  width: 1280
  lstm_layers: 2
train:
  epochs: 100
  batch_per_tower: 4
summaries: {images_every: 966}
validation: {every: 966}
checkpoints: {every: 4830}
