"""Depth and confidence for each frame of a video whose cameras are known."""
