# The published recipe for ScanNet.
model:
  stereo: {min_depth: 0.2, max_depth: 10.0}
stages:
  stage1:
    train: {steps: 50000, batch_per_tower: 5}
    optimizer: {learning_rate: 5.0e-5}
  stage2:
    train: {steps: 160000}
    optimizer: {learning_rate: 5.0e-4}
