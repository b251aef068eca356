"""What `inspect-graph` does: describe a stage's graph or a stored file, and find its faults."""
