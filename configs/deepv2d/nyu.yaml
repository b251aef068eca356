# The published recipe for NYU Depth v2.
model:
  stereo: {min_depth: 0.2, max_depth: 10.0}
data:
  zooms: [1.0, 1.1, 1.2]
recipe:
  pose_noise: [0.02, 0.02, 0.02, 0.02, 0.02, 0.02]
inference:
  iterations: 8
  protocol: nyu
