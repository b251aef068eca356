"""Rigid motion, cameras, resizing, sampling and ray casting."""
