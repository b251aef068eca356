# The published architecture, narrow and shallow enough to learn in minutes on two CPU cores.
model:
  height: 96
  width: 128
  frames: 3
  norm_decay: 0.98
  matching_init: true
  motion:
    regressor_width: 4
    encoder_width: 8
    encoder_blocks: 0
    flow_width: 16
    flow_levels: 2
    iterations: 2
    rescale_images: true
    rotation_damping: 2.0e+5
  stereo:
    min_depth: 0.4
    max_depth: 6.4
    planes: 16
    encoder_width: 8
    encoder_blocks: 0
    encoder_hourglasses: 0
    volume_width: 8
    hourglasses: 1
    hourglass_levels: 2
data:
  neighbours: 4
  spacing: 0.1
loss:
  flow_weight: 1.0
recipe:
  pose_noise: [0.02, 0.02, 0.02, 0.005, 0.005, 0.005]
  motion_rate: 0.1
  renorm_steps: 200
inference:
  iterations: 4
optimizer:
  name: adam
  clip_value: null
  clip_norm: 10
  schedule: {kind: polynomial, every: null, every_fraction: 1.0, warmup_steps: 20}
summaries: {log_every: 10, images_every: 0}
validation: {every: 400, examples: 32}
checkpoints: {every: 250, keep: 3}
stages:
  stage1:
    train: {steps: 800, batch_per_tower: 4}
    optimizer: {learning_rate: 1.2e-3}
  stage2:
    train: {steps: 1000, batch_per_tower: 2}
    optimizer: {learning_rate: 6.0e-3}
