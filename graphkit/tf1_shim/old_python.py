"""Names that Python 2, early Python 3 and NumPy 1 had."""

import builtins
import functools
import importlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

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


#: What a stage's files get if none of them shows that it is Python 2.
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


def builtins_for(python2: bool) -> dict[str, Any]:
    """Return the built-in names that a user's file gets beside today's.

    Those that have only changed, such as `map`, are not among them: `compile_source` redirects
    their uses, file by file.
    """
    if not python2:
        return {}
    from graphkit.tf1_shim.python2 import RUNTIME, execution, files, functions, operators, runtime

    return {
        **{name: value for name, value in BUILTINS.items() if not hasattr(builtins, name)},
        RUNTIME: runtime,
        "StandardError": Exception,
        "apply": lambda function, arguments=(), named=None: function(*arguments, **named or {}),
        "cmp": operators.cmp,
        "execfile": execution.execfile,
        "file": files.open_file,
        "intern": sys.intern,
        "raw_input": functions.raw_input,
        "reload": functions.reload,
    }


def renamed_module(name: str, python2: bool) -> Any:
    """Return the stand-in for Python 2's top-level module `name`, or None if it needs none."""
    if name == "__builtin__":
        return Overlay("__builtin__", builtins, **BUILTINS | builtins_for(python2))
    if python2:
        from graphkit.tf1_shim.python2.modules import old_module

        if module := old_module(name):
            return module
    return importlib.import_module(_RENAMED[name]) if name in _RENAMED else None
