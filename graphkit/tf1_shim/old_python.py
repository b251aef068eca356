"""Names that Python 2, early Python 3 and NumPy 1 had."""

import builtins
import collections
import collections.abc
import functools
import importlib
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import numpy as np

from graphkit.tf1_shim.overlay import Overlay


class _Listed(list[Any]):
    """What `map` and `filter` give: Python 2's list, on which Python 3's `next` works too."""

    def __next__(self) -> Any:
        if not self:
            raise StopIteration
        return self.pop(0)


def _as_list(lazy: Callable[..., Iterator[Any]]) -> Callable[..., Iterable[Any]]:
    """Wrap `map` or `filter` to give a list, unless it is over iterators, which may be endless."""

    def call(function: Any, *sequences: Any) -> Iterable[Any]:
        results = lazy(function, *sequences)
        return _Listed(results) if any(isinstance(s, Sized) for s in sequences) else results

    return call


BUILTINS = {
    "map": _as_list(map),
    "filter": _as_list(filter),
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
