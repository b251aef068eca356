"""Readers and writers for the files that stages share. Only `tfrecord` imports TensorFlow."""
