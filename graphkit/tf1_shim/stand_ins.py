"""The modules that old code gets in place of today's, and what an `import` of one of them gives."""

import sys
from collections.abc import Sequence
from typing import Any

from graphkit.tf1_shim.extra import has_extra
from graphkit.tf1_shim.missing import Missing, is_guarded
from graphkit.tf1_shim.old_libraries import library
from graphkit.tf1_shim.old_python import renamed_module
from graphkit.tf1_shim.overlay import Overlay, descend

#: The top-level modules that need TensorFlow.
FRAMEWORKS = ("tensorflow", "tensorflow_core", "tensorflow_estimator", "keras")
#: The dotted names that were imported although nothing provides them. They can date a program.
missing_imports: set[str] = set()


class StandIns:
    """The stand-ins of one model or program, each made when it is first imported.

    `conventions` is `model.conventions`. A `whole_program` has the process to itself.
    """

    def __init__(self, python2: bool, conventions: int = 2, whole_program: bool = False) -> None:
        self._python2, self._conventions, self._whole_program = python2, conventions, whole_program
        self._made: dict[str, Any] = {}

    def top(self, name: str) -> Any:
        """Return the stand-in for the top-level module `name`, or None if it needs none."""
        if name not in self._made and name in (*FRAMEWORKS, "absl"):
            if name == "absl" and self._whole_program:
                return None
            from graphkit.tf1_shim.old_tensorflow import tensorflow_modules

            self._made |= tensorflow_modules(self._conventions, self._whole_program)
        elif name not in self._made:
            self._made[name] = renamed_module(name, self._python2) or library(name)
        return self._made[name]

    def module(self, name: str) -> Any:
        """Return the module `name`, whose top has a stand-in, or raise ImportError."""
        first, *rest = name.split(".")
        return descend(self.top(first), rest)

    def imported(self, name: str, fromlist: Sequence[str] | None) -> Any:
        """Return what `__import__` would for the dotted `name`, whose top has a stand-in.

        Call it straight from the function that acts as `__import__`. What TensorFlow or Keras lack
        is bound to a `Missing`, unless the importing code is ready for an ImportError.
        """
        first, *rest = name.split(".")
        wanted = [each for each in fromlist or () if each != "*"]
        try:
            found = self.module(name)
            for each in wanted:
                descend(found, [each])
        except ImportError:
            if first not in FRAMEWORKS or not has_extra() or is_guarded(sys._getframe(2)):
                raise
            top = _with_missing(self.top(first), first, rest, wanted)
            return descend(top, rest) if fromlist else top
        return found if fromlist else self.top(first)


def _with_missing(module: Any, name: str, path: list[str], wanted: list[str]) -> Any:
    """Return a view of the module `name` that has the submodule `path`, with the names `wanted`.

    What the module lacks of them is a `Missing`.
    """
    view = Missing(name) if isinstance(module, Missing) else Overlay(name, module)
    for part in path[:1] or wanted:
        try:
            below = descend(module, [part])
        except ImportError:
            below = Missing(f"{name}.{part}")
            missing_imports.add(f"{name}.{part}")
        vars(view)[part] = (
            _with_missing(below, f"{name}.{part}", path[1:], wanted) if path else below
        )
    return view
