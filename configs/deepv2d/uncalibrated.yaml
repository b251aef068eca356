# The published recipe for video whose focal length is unknown.
extends: nyu
model:
  motion: {calibrated: false, rescale_images: true}
data:
  zooms: [1.0]
stages:
  stage1:
    optimizer: {learning_rate: 2.5e-5}
  stage2:
    optimizer: {learning_rate: 2.5e-4}
