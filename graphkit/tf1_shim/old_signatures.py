"""Functions of `tf.compat.v1` whose positional arguments no longer mean what they did in 1.15."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tower.rewiring import ancestors

#: The position of `name` in 1.15, for functions that have gained an argument before it.
_NAME_AT = {
    "scatter_nd": 3,
    "numpy_function": 3,
    "matmul": 8,
    **{f"tensor_scatter_{kind}": 3 for kind in ("add", "sub", "nd_add", "nd_sub")},
}
_CROSS_ENTROPIES = [
    f"{kind}_cross_entropy_with_logits" for kind in ("sigmoid", "softmax", "sparse_softmax")
]


def top_functions() -> dict[str, Any]:
    """Return the functions to replace in `tf`, by name."""
    return {name: _with_name_at(getattr(tf, name), at) for name, at in _NAME_AT.items()}


def nn_functions(whole_program: bool) -> dict[str, Any]:
    """Return the functions to replace in `tf.nn`, by name."""
    losses = {name: _by_keyword(getattr(tf.nn, name), whole_program) for name in _CROSS_ENTROPIES}
    return losses | {"top_k": _with_name_at(tf.nn.top_k, 3)}


def _with_name_at(function: Callable[..., Any], position: int) -> Callable[..., Any]:
    @functools.wraps(function)
    def called(*arguments: Any, **named: Any) -> Any:
        if len(arguments) == position + 1 and isinstance(arguments[-1], str):
            return function(*arguments[:-1], name=arguments[-1], **named)
        return function(*arguments, **named)

    return called


def _by_keyword(function: Callable[..., Any], whole_program: bool) -> Callable[..., Any]:
    """Refuse labels and logits by position, as 1.15 did.

    Code from before 1.0 passes the logits first, which today's function takes for the labels. A
    stage may have been written for today's order, so it is refused only if it shows the old one.
    """

    @functools.wraps(function)
    def called(_sentinel: Any = None, *arguments: Any, **named: Any) -> Any:
        if _sentinel is None:
            return function(*arguments, **named)
        second = arguments[0] if arguments else named.get("logits")
        if whole_program or (_is_learnt(_sentinel) and not _is_learnt(second)):
            raise ValueError(
                f"Call {function.__name__} with labels=... and logits=..., as TensorFlow 1.15 "
                "demands. Before TensorFlow 1.0 the logits came first, and now the labels do."
            )
        return function(_sentinel, *arguments, **named)

    return called


def _is_learnt(value: Any) -> bool:
    """Return whether `value` is a tensor that is computed from a trainable variable."""
    if not tf.is_tensor(value):
        return False
    return not ancestors(value).isdisjoint(each.op for each in tf.trainable_variables())
