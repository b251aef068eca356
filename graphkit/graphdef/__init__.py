"""Graphs that other programs built."""
