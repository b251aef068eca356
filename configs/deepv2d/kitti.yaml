# The published recipe for KITTI. The networks work in units of 10 m.
model:
  height: 192
  width: 1088
  frames: 5
  metres_per_unit: 10
  motion: {stack_frames: true}
  stereo: {mode: concat}
data:
  neighbours: null
recipe:
  pose_noise: [0.01, 0.01, 0.05, 0.005, 0.02, 0.005]
stages:
  stage1:
    train: {steps: 16000, batch_per_tower: 6}
  stage2:
    train: {batch_per_tower: 3}
