"""Names that Python 2, early Python 3 and NumPy 1 had."""

import builtins
import collections
import collections.abc
import functools
import importlib
from typing import Any

import numpy as np

from graphkit.tf1_shim.overlay import Overlay

BUILTINS = {
    "xrange": range,
    "basestring": str,
    "unicode": str,
    "unichr": chr,
    "long": int,
    "reduce": functools.reduce,
    "raw_input": input,
}
_RENAMED = {
    "cPickle": "pickle",
    "Queue": "queue",
    "ConfigParser": "configparser",
    "cStringIO": "io",
}
_NUMPY = {
    **{name: getattr(builtins, name) for name in ("float", "int", "object", "str", "complex")},
    **dict.fromkeys(["Inf", "Infinity", "infty", "PINF"], np.inf),
    **dict.fromkeys(["NaN", "NAN"], np.nan),
    "NINF": -np.inf,
    "unicode": str,
    "float_": np.float64,
    "string_": np.bytes_,
    "product": np.prod,
    "alltrue": np.all,
    "sometrue": np.any,
    "round_": np.round,
    "asscalar": lambda array: array.item(),
}


def old_modules() -> dict[str, Any]:
    """Return, by import name, stand-ins for modules that were renamed or have lost attributes.

    The keys are "numpy", "collections", "__builtin__" and the Python 2 names of renamed modules.
    Each value is an `Overlay` or the module under its present name.
    """
    return {
        "numpy": Overlay("numpy", np, **_NUMPY),
        "collections": Overlay("collections", collections, collections.abc),
        "__builtin__": Overlay("__builtin__", builtins, **BUILTINS),
        **{old: importlib.import_module(new) for old, new in _RENAMED.items()},
    }
