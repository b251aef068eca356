# The recipe of the shipped weights `rooms`: the similarity network, trained on cluttered scenes.
model:
  height: 192
  width: 256
  frames: 3
  stereo:
    mode: similarity
    min_depth: 0.6
    max_depth: 20
    planes: 32
    encoder_width: 16
data:
  synthetic: cluttered
  neighbours: 4
  spacing: 0.1
init: {source: none}
recipe:
  pose_noise: [0.01, 0.01, 0.01, 0.006, 0.006, 0.006]
inference: {frames: 5, pixels: 110592}  # 288x384
train: {steps: 10000, batch_per_tower: 4}
optimizer:
  name: adam
  learning_rate: 1.5e-3
  clip_value: null
  clip_norm: 1
  schedule: {kind: polynomial, every: null, every_fraction: 1.0, warmup_steps: 100}
summaries: {log_every: 50, images_every: 0}
validation: {every: 0, examples: 16}
checkpoints: {every: 500, keep: 3}
