"""Keeping every graph away from CPU kernels that are lacking, faulty or slow."""
