"""Typed, frozen settings. Nothing here imports TensorFlow, so mistakes are reported at once."""

from graphkit.config.limits import MAX_ITERATIONS, MAX_STEP, Iterations, Steps, StepsOrZero, at_most
from graphkit.config.nested import flatten
from graphkit.config.options import (
    Config,
    DataOptions,
    Fraction,
    OptimizerOptions,
    Options,
    PictureOptions,
    ScheduleOptions,
    TrainOptions,
)
from graphkit.config.resolve import with_settings

__all__ = [
    "MAX_ITERATIONS",
    "MAX_STEP",
    "Config",
    "DataOptions",
    "Fraction",
    "Iterations",
    "OptimizerOptions",
    "Options",
    "PictureOptions",
    "ScheduleOptions",
    "Steps",
    "StepsOrZero",
    "TrainOptions",
    "at_most",
    "flatten",
    "with_settings",
]
