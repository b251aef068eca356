"""Segmentation data as data sets and labelling tools write it."""
