"""DeepV2D: depth and camera poses from video.

`published` has the networks of Teed and Deng (2020), and `similarity` a depth network that is given
its poses. The other folders and modules serve both.
"""
