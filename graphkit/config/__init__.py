"""Typed, frozen settings. Nothing here imports TensorFlow, so mistakes are reported at once."""

from graphkit.config.options import (
    Config,
    DataOptions,
    OptimizerOptions,
    Options,
    ScheduleOptions,
)
from graphkit.config.resolve import preset_names, resolve_config, validate_config, with_settings

__all__ = [
    "Config",
    "DataOptions",
    "OptimizerOptions",
    "Options",
    "ScheduleOptions",
    "preset_names",
    "resolve_config",
    "validate_config",
    "with_settings",
]
