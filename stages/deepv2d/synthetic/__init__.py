"""The built-in data: ray-cast indoor scenes with exact depth and exact poses."""
