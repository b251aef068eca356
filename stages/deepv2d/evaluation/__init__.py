"""Scoring depth and poses against ground truth, on clips and on whole recordings."""
