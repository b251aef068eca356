"""The video pipeline: a pose and a depth map for every frame, and one fused point cloud.

`prediction` runs it. `tracking` finds the poses, and `depth_maps` runs the depth network.
"""
