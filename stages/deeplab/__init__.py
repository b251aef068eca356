"""Semantic segmentation: multi-scale DeepLab-v2, and a CRF-RNN that refines it."""
