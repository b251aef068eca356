"""The scope in which stages make variables, and the role that each variable plays."""

import copy
import functools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.tf_private import PartitionedVariable

STATISTICS = "graphkit_statistics"  # the collection of moving statistics
SLOTS = "graphkit_slots"  # that of the variables which a tower makes for its own optimiser
UNUSED_AVERAGES = "graphkit_unused_averages"  # that of names that are not to count as averages


def stored_name(variable: tf.Variable) -> str:
    """Return a variable's name without ":0", as checkpoints, patterns and the engine use it."""
    return variable.name.rpartition(":")[0]


def by_name(variables: Iterable[tf.Variable]) -> dict[str, tf.Variable]:
    """Return `variables` keyed by their `stored_name`."""
    return {stored_name(variable): variable for variable in variables}


@contextmanager
def added_to(collection: str) -> Iterator[list[Any]]:
    """Yield a list that holds, once the block has ended, what it added to a graph `collection`."""
    added: list[Any] = []
    known = len(tf.get_collection(collection))
    yield added
    added += tf.get_collection(collection)[known:]


@functools.cache
def filled_with(value: float) -> tf.initializers.constant:
    """Return an initialiser that gives every element `value`. Making one takes a while."""
    return tf.constant_initializer(value)


def statistic(name: str, shape: tuple[int, ...], initial: float) -> tf.Variable:
    """Get or create a float32 moving statistic, filled with `initial`, in the current scope.

    It is updated through `Context.update`, not through gradients.
    """
    return tf.get_variable(
        name,
        shape,
        initializer=filled_with(initial),
        regularizer=tf.no_regularizer,  # or the scope's would apply
        trainable=False,
        collections=[tf.GraphKeys.GLOBAL_VARIABLES, STATISTICS],
    )


@contextmanager
def model_scope(seed: int) -> Iterator[None]:
    """In the block, share variables by name, and seed each initialiser from `seed` and the name.

    TensorFlow would seed an initialiser by the number of ops built before it, so the starting
    weights would change with the tower count.
    """

    def seeded(getter: Callable[..., Any], name: str, **kwargs: Any) -> tf.Variable:
        initializer: Any = kwargs.get("initializer")
        if initializer is None and tf.as_dtype(kwargs["dtype"]).is_floating:
            initializer = tf.glorot_uniform_initializer()
        if getattr(initializer, "seed", 0) is None:
            initializer = copy.copy(initializer)
            initializer.seed = zlib.crc32(name.encode(), seed) % (2**31 - 1)
        # Sharing is switched on here, not in the scope, so a stage's own `reuse` can be seen.
        reuse = kwargs.get("reuse") or tf.AUTO_REUSE
        return getter(name, **{**kwargs, "initializer": initializer, "reuse": reuse})

    with tf.variable_scope(
        tf.get_variable_scope(), custom_getter=seeded, auxiliary_name_scope=False
    ):
        yield


def shared_on_purpose() -> AbstractContextManager[tf.VariableScope]:
    """Re-enter the current variable scope with reuse on, for layers meant to share variables.

    Building a layer several times inside it gives no warning about repeated names.
    """
    return tf.variable_scope(
        tf.get_variable_scope(), reuse=tf.AUTO_REUSE, auxiliary_name_scope=False
    )


@dataclass(frozen=True)
class Requests:
    """What one tower asked of `get_variable`."""

    #: Variables asked for a second time with no `reuse` in force, which TensorFlow 1 refused.
    tied: list[str] = field(default_factory=list)
    #: Each regularised variable with its regulariser, by name.
    regularizers: dict[str, tuple[tf.Variable, Callable[..., Any]]] = field(default_factory=dict)


@contextmanager
def watch_requests() -> Iterator[Requests]:
    """Yield a `Requests` that records the block's calls of `get_variable`."""
    requests, seen = Requests(), set()

    def watched(getter: Callable[..., Any], name: str, **kwargs: Any) -> tf.Variable:
        variable = getter(name, **kwargs)
        if name in seen and not kwargs.get("reuse") and name not in requests.tied:
            requests.tied.append(name)
        seen.add(name)
        if (regularizer := kwargs.get("regularizer")) not in (None, tf.no_regularizer):
            for part in variable if isinstance(variable, PartitionedVariable) else [variable]:
                requests.regularizers.setdefault(stored_name(part), (part, regularizer))
        return variable

    with tf.variable_scope(
        tf.get_variable_scope(), custom_getter=watched, auxiliary_name_scope=False
    ):
        yield requests


def assign(
    session: tf.Session, variables: Mapping[str, tf.Variable], values: Mapping[str, np.ndarray]
) -> None:
    """Set each of `variables` to the array of the same name in `values`.

    This feeds their initialisers, so it adds no op to the graph.
    """
    initializers = {name: variable.initializer for name, variable in variables.items()}
    feeds = {op.inputs[1]: values[name] for name, op in initializers.items()}
    if feeds:
        session.run(list(initializers.values()), feeds)
