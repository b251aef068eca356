"""Matching stored weights to a model's variables by name and shape."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphkit.errors import InputError, name_some
from graphkit.weights.partitions import with_parts


def matching_weights(
    variables: Mapping[str, Any],
    weights: Mapping[str, np.ndarray],
    source: str,
    remedy: str = "Give the --stage, --preset and --size that it was trained with.",
) -> dict[str, np.ndarray]:
    """Return the stored value of each of `variables`, which need only have a `shape`, by name.

    Raise InputError if one is missing from `weights` or has another shape. The message names the
    weights as `source` and ends with `remedy`. Both mappings and the result are keyed by variable
    name, without `:0`. A variable `NAME/part_N` may be cut from a stored `NAME`.
    """
    weights = with_parts(weights, {name: variable.shape for name, variable in variables.items()})
    if missing := [name for name in variables if name not in weights]:
        raise InputError(f"{source} lacks {name_some(missing, 3)}. {remedy}")
    values = {name: weights[name] for name in variables}
    if reshaped := [
        f"{name} is {list(values[name].shape)}, not {list(variable.shape)}"
        for name, variable in variables.items()
        if values[name].shape != tuple(variable.shape)
    ]:
        raise InputError(f"{source} does not fit the model: {name_some(reshaped, 3)}. {remedy}")
    return values
