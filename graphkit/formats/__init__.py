"""Readers and writers for the files that several stages share. None imports TensorFlow."""
