"""Measurements, as ratios within one run. Run nothing else on the machine meanwhile."""

from graphkit.runtime import own_process

own_process()  # to measure what the command line does
