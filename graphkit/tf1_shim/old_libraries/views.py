"""Views of today's modules that have their old names, and leave the real modules as they are."""

import builtins
import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

from graphkit.tf1_shim.old_libraries import era

#: The file of this package that describes each top-level module, in a table called MODULES.
FILES = {
    **{name: f"old_{name}" for name in ("numpy", "scipy", "pandas", "h5py", "yaml")},
    **{name: f"old_{name}" for name in ("matplotlib", "sklearn", "skimage")},
    "PIL": "old_pillow",
    **dict.fromkeys(
        ["base64", "cgi", "collections", "fractions", "imp", "inspect", "random", "time"],
        "old_standard_library",
    ),
}


@dataclass(frozen=True)
class Moved:
    """What is now at `path`, "module" or "module:name". It is imported when it is first used."""

    path: str


@dataclass(frozen=True)
class Changes:
    """How one module differed from today's.

    `removed` holds names that are used only where today's module lacks them, and `changed` those
    that accept more than today's. `reverted` ones give other results, and hold only as `era` says.
    A name found nowhere else is looked up in the module called `fallback`. `is_gone` says that
    there is no real module to import.
    """

    removed: Mapping[str, Any] = field(default_factory=dict)
    changed: Mapping[str, Any] = field(default_factory=dict)
    reverted: Mapping[str, Any] = field(default_factory=dict)
    fallback: str | None = None
    is_gone: bool = False


def moved(module: str, names: str) -> dict[str, Moved]:
    """Return table entries for `names`, divided by spaces, which are now in `module`."""
    return {name: Moved(f"{module}:{name}") for name in names.split()}


def resolved(value: Any) -> Any:
    """Return a table's entry, importing it if it is `Moved`."""
    return pkgutil.resolve_name(value.path) if isinstance(value, Moved) else value


def library_file(module: str) -> ModuleType:
    """Import the file of this package that describes the dotted name `module`."""
    top = module.partition(".")[0]
    # The library comes first, since a hook on its import needs the whole of our file.
    if FILES[top] != "old_standard_library":
        importlib.import_module(top)
    return importlib.import_module(f"{__package__}.{FILES[top]}")


def view_of(module: str) -> ModuleType:
    """Return a view of `module` if it has changed since, and otherwise the module itself."""
    if module in library_file(module).MODULES:
        return View(module)
    return importlib.import_module(module)


class View(ModuleType):
    """The module `name` as it was. Assignments to its attributes reach the real module too."""

    __slots__ = ("_changes", "_real")

    def __init__(self, name: str) -> None:
        changes: Changes = library_file(name).MODULES[name]
        if era.state.old_results:
            changes = replace(changes, changed={**changes.changed, **changes.reverted})
        real = ModuleType(name) if changes.is_gone else importlib.import_module(name)
        super().__init__(name, real.__doc__)
        super().__setattr__("_changes", changes)
        super().__setattr__("_real", real)
        # A module's own `__getattr__` is only tried after a miss. One on the class would slow
        # down every access.
        vars(self).update(__getattr__=self._look_up, __spec__=real.__spec__)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real, name, value)
        if name in vars(self) or name in self._changes.changed:
            vars(self)[name] = value

    def __delattr__(self, name: str) -> None:
        delattr(self._real, name)
        vars(self).pop(name, None)

    def __dir__(self) -> list[str]:
        return sorted({*dir(self._real), *self._changes.removed, *self._changes.changed})

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle saves the modules that a function uses.
        return View, (self.__name__,)

    def _look_up(self, name: str) -> Any:
        value = self._find(name)
        # Other values may be settings, which the library or another package can change.
        if callable(value) or isinstance(value, ModuleType) or self.__name__ == "numpy":
            vars(self)[name] = value
        return value

    def _find(self, name: str) -> Any:
        changes, dotted = self._changes, f"{self.__name__}.{name}"
        if name in changes.changed:
            return resolved(changes.changed[name])
        if dotted in library_file(dotted).MODULES:
            return View(dotted)
        if name == "__all__":
            return self._exported()
        if name in changes.removed and name not in vars(self._real):
            return resolved(changes.removed[name])
        try:
            return getattr(self._real, name)
        except AttributeError:
            if changes.fallback is None or name.startswith("_"):
                raise
            fallback = view_of(changes.fallback)
            if not hasattr(fallback, name):
                raise
            return getattr(fallback, name)

    def _exported(self) -> list[str]:
        """Return the names that `from module import *` gives."""
        public = [name for name in dir(self._real) if not name.startswith("_")]
        names = {*getattr(self._real, "__all__", public), *self._changes.changed}
        names.update(name for name in self._changes.removed if not hasattr(builtins, name))
        if self._changes.fallback:
            names.update(n for n in view_of(self._changes.fallback).__all__ if n[0] != "_")
        return sorted(names)
