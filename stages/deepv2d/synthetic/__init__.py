"""The built-in data: ray-cast rooms with exact depth and exact poses."""
