"""What `predict --export` writes for other tools."""
