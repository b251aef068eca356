"""The modules that old code gets in place of today's, and what an `import` of one of them gives."""

from collections.abc import Sequence
from typing import Any

from graphkit.tf1_shim.old_libraries import library
from graphkit.tf1_shim.old_python import renamed_module
from graphkit.tf1_shim.overlay import descend


class StandIns:
    """The stand-ins of one model or program, each made when it is first imported.

    `conventions` is `model.conventions`. A `whole_program` has the process to itself.
    """

    def __init__(self, python2: bool, conventions: int = 2, whole_program: bool = False) -> None:
        self._python2, self._conventions, self._whole_program = python2, conventions, whole_program
        self._made: dict[str, Any] = {}

    def top(self, name: str) -> Any:
        """Return the stand-in for the top-level module `name`, or None if it needs none."""
        if name not in self._made and name in ("tensorflow", "keras", "absl"):
            if name == "absl" and self._whole_program:
                return None
            from graphkit.tf1_shim.old_tensorflow import tensorflow_modules

            self._made |= tensorflow_modules(self._conventions, self._whole_program)
        elif name not in self._made:
            self._made[name] = renamed_module(name, self._python2) or library(name)
        return self._made[name]

    def imported(self, name: str, fromlist: Sequence[str] | None) -> Any:
        """Return what `__import__` would for the dotted `name`, whose top has a stand-in."""
        first, *rest = name.split(".")
        found = descend(self.top(first), rest)
        for wanted in fromlist or ():
            if wanted != "*":
                descend(found, [wanted])
        return found if fromlist else self.top(first)
