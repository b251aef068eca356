"""Giving tf-keras's classes other methods for those layers that belong to standalone Keras."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import wraps
from types import SimpleNamespace
from typing import Any

from graphkit.tf1_shim.overlay import added, replaced

#: What the user's code is doing. `standalone` holds standalone Keras's own objects by name once it
#: uses that Keras, `debiases` is false for its version 2.3, and `loading` is true while it reads a
#: model from a file.
state = SimpleNamespace(standalone={}, debiases=True, loading=False)
Methods = Mapping[str, Callable[..., Any]]


def mark(layer: Any) -> None:
    """Note on a layer that is being made which Keras it belongs to."""
    vars(layer).update(_is_standalone=bool(state.standalone), _debiases=state.debiases)


def is_standalone(layer: Any) -> bool:
    return vars(layer).get("_is_standalone", False)


def is_users(code: Any) -> bool:
    """Return whether a class, function or object was defined outside Keras and TensorFlow."""
    package = (getattr(code, "__module__", None) or "").partition(".")[0]
    return package not in ("tf_keras", "tensorflow", "graphkit")


def if_standalone(habit: Callable[..., Any], usual: Callable[..., Any]) -> Callable[..., Any]:
    """Return a method that is `usual`, or for a standalone layer `habit` with `usual` first."""

    @wraps(usual)
    def method(layer: Any, /, *arguments: Any, **named: Any) -> Any:
        if is_standalone(layer):
            return habit(usual, layer, *arguments, **named)
        return usual(layer, *arguments, **named)

    # Keras reads from a `call`'s signature whether to pass it `training` and `mask`.
    vars(method)["__signature__"] = inspect.signature(usual)
    return method


def wrapping(owner: Any, habits: Methods) -> AbstractContextManager[None]:
    """Within the block, standalone layers of the class `owner` run `habits` for its methods.

    Each is called with the usual method, then the layer and the arguments. For a property, it takes
    the place of the getter.
    """
    made: dict[str, Any] = {}
    for name, habit in habits.items():
        usual = getattr(owner, name)
        if isinstance(usual, property) and usual.fget:
            made[name] = usual.getter(if_standalone(habit, usual.fget))
        else:
            made[name] = if_standalone(habit, usual)
    return replaced(owner, made)


def overriding(owner: Any, methods: Methods) -> AbstractContextManager[None]:
    """Like `wrapping`, for `methods` that have no use for the usual ones."""

    def habit(method: Callable[..., Any]) -> Callable[..., Any]:
        return lambda _, /, *arguments, **named: method(*arguments, **named)

    return wrapping(owner, {name: habit(method) for name, method in methods.items()})


def settable(owner: Any, setters: Methods) -> AbstractContextManager[None]:
    """Within the block, properties of `owner` have `setters`, which take (layer, value)."""
    return added(owner, {name: getattr(owner, name).setter(s) for name, s in setters.items()})
