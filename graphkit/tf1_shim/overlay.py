"""Adding or replacing a module's attributes, either in a view of it or for a `with` block."""

import importlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any

from graphkit.errors import RunError


class Overlay(ModuleType):
    """A module called `title` that looks up attributes in `names`, and then in each of `bases`.

    The keyword `lacking` is not an attribute: it ends the error message for a name that is not
    found.
    """

    def __init__(self, title: str, /, *bases: Any, **names: Any) -> None:
        super().__init__(title)
        vars(self).update(_lacking=names.pop("lacking", ""), _bases=bases, **names)

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [known for known in dir(self) if not known.startswith("_")]
        for base in self._bases:
            if hasattr(base, name):
                return getattr(base, name)
        message = f"{self.__name__}.{name} {self._lacking or 'does not exist.'}"
        raise AttributeError(message, name=name, obj=self)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *(name for base in self._bases for name in dir(base))})


def descend(module: Any, parts: list[str]) -> Any:
    """Return what `import module.a.b` reaches for `parts` = ["a", "b"], or raise ImportError.

    Attributes are tried first, since they stand for submodules below an `Overlay`.
    """
    for part in parts:
        try:
            module = getattr(module, part)
        except AttributeError as error:
            module = _submodule(module, part, error)
    return module


def _submodule(module: Any, part: str, error: AttributeError) -> Any:
    """Import the real submodule `part` of `module`, whose lack as an attribute raised `error`."""
    name = f"{getattr(module, '__name__', '')}.{part}"
    if not name.startswith(("tf.", "keras.", ".")):  # the real `keras` is another version
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as absent:
            if not f"{name}.".startswith(f"{absent.name}."):
                raise
    raise ImportError(str(error)) from error


def replaced(owner: Any, names: dict[str, Any]) -> AbstractContextManager[None]:
    """Give existing attributes of `owner` other values for the duration of the block.

    `names` maps an attribute's name to its temporary value. A missing attribute raises RunError. If
    a library renamed a switch, setting the old name would do nothing.
    """
    if missing := [name for name in names if not hasattr(owner, name)]:
        raise RunError(
            f"{getattr(owner, '__name__', owner)} has no {missing[0]}, which graphkit needs to run "
            "TensorFlow 1 code. Reinstall graphkit with its extra tf1, to get the versions of "
            "TensorFlow and tf-keras that it supports."
        )
    return added(owner, names)


@contextmanager
def added(owner: Any, names: dict[str, Any]) -> Iterator[None]:
    """Set `names`, values by attribute name, on `owner` for the block, even if it lacks them."""
    before = {name: vars(owner)[name] for name in names if name in vars(owner)}
    for name, value in names.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name in names:
            if name in before:
                setattr(owner, name, before[name])
            else:
                delattr(owner, name)
