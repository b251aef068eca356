"""Synthetic footage of cluttered rooms, in which looks say nothing about distance."""
