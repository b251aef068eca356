"""Measurements, as ratios within one run. Run nothing else on the machine meanwhile."""
