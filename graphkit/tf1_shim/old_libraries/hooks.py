"""Changing libraries for the length of a block, without importing any that is not in use."""

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any


class WhenImported:
    """A context that enters `change(module)` for each of the modules called `names`.

    It does so at once for those that are loaded, and for the others just after their import.
    """

    def __init__(
        self, names: Collection[str], change: Callable[[ModuleType], AbstractContextManager[Any]]
    ) -> None:
        self._names, self._change = names, change
        self._undo = ExitStack()
        self._searching: set[str] = set()

    def __enter__(self) -> None:
        with ExitStack() as undo:
            for name in self._names:
                if module := sys.modules.get(name):
                    undo.enter_context(self._change(module))
            self._undo = undo.pop_all()
        sys.meta_path.insert(0, self)

    def __exit__(self, *exception: object) -> None:
        sys.meta_path.remove(self)
        self._undo.close()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Act for `sys.meta_path`: let the other finders find a module, and watch it load."""
        if name not in self._names or name in self._searching:
            return None
        self._searching.add(name)
        try:
            found = (finder.find_spec(name, path, target) for finder in sys.meta_path)
            spec = next(filter(None, found), None)
        finally:
            self._searching.discard(name)
        if spec and isinstance(spec.loader, SourceFileLoader):
            self._watch(spec.loader)
        return spec

    def _watch(self, loader: SourceFileLoader) -> None:
        execute = loader.exec_module

        def execute_and_change(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            if self in sys.meta_path:
                self._undo.enter_context(self._change(module))

        vars(loader)["exec_module"] = execute_and_change
