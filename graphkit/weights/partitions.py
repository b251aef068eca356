"""Partitioned variables: a graph has `NAME/part_0` and so on, and its checkpoint has `NAME`."""

import re
from collections import ChainMap, defaultdict
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

PART = re.compile(r"(.+)/part_([0-9]+)")


def whole_name(variable: str) -> str:
    """Return the key under which a plain Saver stores a variable, which may be one of parts."""
    return re.sub(r"/part_[0-9]+(?=/|$)", "", variable)


def with_parts(
    weights: Mapping[str, np.ndarray], shapes: Mapping[str, Any]
) -> Mapping[str, np.ndarray]:
    """Return `weights` plus the `NAME/part_N` slices that a graph needs of each stored `NAME`.

    `weights` is keyed by stored name. `shapes` maps the names of the graph's variables to their
    fully known shapes, each a sequence of sizes or a `tf.TensorShape`.
    """
    wholes: dict[str, dict[int, str]] = defaultdict(dict)
    for name in shapes:
        if name not in weights and (part := PART.fullmatch(name)) and part[1] in weights:
            wholes[part[1]][int(part[2])] = name
    cut: dict[str, np.ndarray] = {}
    for whole, numbered in wholes.items():
        value, names = weights[whole], [numbered[number] for number in sorted(numbered)]
        axis = int(np.argmax(np.not_equal(value.shape, tuple(shapes[names[0]]))))
        ends = np.cumsum([shapes[name][axis] for name in names])
        cut |= dict(zip(names, np.split(value, ends[:-1], axis), strict=True))
    return ChainMap(cut, cast(Any, weights)) if cut else weights
