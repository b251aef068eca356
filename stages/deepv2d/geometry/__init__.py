"""Poses, pinhole cameras and image sampling, as ops with gradients."""
