"""Rigid motion, cameras, sampling and ray casting."""
