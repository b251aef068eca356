"""Readers of users' data as it is: arrays, images, TFRecords, or a `Dataset` of their own."""
