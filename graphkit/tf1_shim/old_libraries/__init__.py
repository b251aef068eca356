"""What NumPy, the standard library and other libraries have removed since TensorFlow 1."""

import ast
import builtins
import collections
import collections.abc
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from graphkit.tf1_shim.overlay import Overlay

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


def library(name: str) -> Any:
    """Return the stand-in for the top-level module `name`, or None if it needs none."""
    if name == "numpy":
        return Overlay("numpy", np, **_NUMPY)
    return Overlay(name, collections, collections.abc) if name == "collections" else None


def restored() -> AbstractContextManager[None]:
    """Return a context in which libraries' classes have the members that they have lost."""
    return nullcontext()


def rewrite(tree: ast.Module) -> ast.Module:
    """Redirect a file's uses of removed members that no class can be given back."""
    return tree
