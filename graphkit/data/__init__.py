"""Examples, their order and their loading. Nothing here imports TensorFlow or knows a stage."""

from graphkit.data.dataset import spread
from graphkit.data.held_out import hold_out

__all__ = ["hold_out", "spread"]
