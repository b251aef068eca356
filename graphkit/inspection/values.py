"""Statistics of stored values, reading one variable at a time."""

import math

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.graphdef.nodes import element_bytes
from graphkit.inspection.report import Statistics, Variable
from graphkit.weights.base import Weights, pieces


def stored_variable_list(weights: Weights) -> list[Variable]:
    """Read each stored variable in turn, and return their descriptions with statistics."""
    return [
        Variable(
            name,
            entry.shape,
            entry.dtype,
            entry.role,
            entry.size,
            entry.size * _width(entry.dtype),
            statistics=statistics(weights[name]),
        )
        for name, entry in weights.entries.items()
    ]


def is_real(array: np.ndarray) -> bool:
    """Return whether an array holds bools, integers or floats, bfloat16 included."""
    return array.dtype.kind in "biuf" or array.dtype.name == "bfloat16"


def statistics(array: np.ndarray) -> Statistics | None:
    """Return the statistics of an array's values, or None unless they are real numbers."""
    if not is_real(array):
        return None
    count, mean, squared_deviations, absolute_sum, low, high = 0, 0.0, 0.0, 0.0, math.inf, -math.inf
    for piece in pieces(array):
        values = piece[np.isfinite(piece)].astype(np.float64)
        if not values.size:
            continue
        # Means and squared deviations are merged, since a plain sum of squares loses precision.
        total, shift = count + values.size, float(values.mean()) - mean
        squared_deviations += (
            float(values.var()) * values.size + shift * shift * count * values.size / total
        )
        count, mean = total, mean + shift * values.size / total
        absolute_sum += float(np.abs(values).sum())
        low, high = min(low, float(values.min())), max(high, float(values.max()))
    if not count:
        return Statistics(array.size)
    return Statistics(
        array.size - count, mean, math.sqrt(squared_deviations / count), low, high, absolute_sum
    )


def _width(dtype: str) -> int:
    """Return the bytes per element of the TensorFlow or NumPy type named `dtype`."""
    try:
        return element_bytes(tf.as_dtype(dtype))
    except TypeError:
        return np.dtype(dtype).itemsize
