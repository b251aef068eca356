"""Readers of recordings, test sets, video files and calibration. None imports TensorFlow."""
