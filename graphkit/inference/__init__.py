"""Stored weights as a model that runs."""
