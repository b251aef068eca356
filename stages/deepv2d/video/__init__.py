"""Whole videos: a pose and a depth map for every frame, and one cloud."""
