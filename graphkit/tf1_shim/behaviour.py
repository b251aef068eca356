"""TensorFlow 1's behaviour for as long as a user's code runs. Everything is put back afterwards.

All of this rests on private modules, which is why `setup.py` pins the versions.
"""

import importlib
import logging
import os
import random
import sys
import warnings
from abc import ABCMeta
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python import tf2
from tensorflow.python.compat import v2_compat
from tensorflow.python.framework import ops, random_seed, tensor_shape
from tensorflow.python.layers import normalization
from tensorflow.python.ops import (
    array_ops,
    control_flow_ops,
    resource_variables_toggle,
    variable_scope,
    variables,
)

from graphkit.tf1_shim.extra import has_extra
from graphkit.tf1_shim.old_flags import lenient_flags
from graphkit.tf1_shim.overlay import added, replaced
from graphkit.tf1_shim.tensor_habits import tensor_habits
from graphkit.tf_private import v1_control_flow

#: What tf-slim 1.1.0 and many users' files still look for in private modules.
_MOVED = [
    (ops, {"Tensor": tf.Tensor, "IndexedSlices": tf.IndexedSlices}),
    (array_ops, {"stack": tf.stack, "unstack": tf.unstack}),
    (
        control_flow_ops,
        {"cond": tf.cond, "case": tf.case, "while_loop": tf.while_loop, "Assert": tf.Assert},
    ),
    (variable_scope, {"variable": tf.Variable}),
]
_make_dimension = tf.Dimension.__init__


def _lenient_dimension(self: tf.Dimension, value: Any) -> None:
    """Make a dimension as 1.15 did, which also took a bool, or a float that is a whole number."""
    is_whole = isinstance(value, bool | np.bool_ | float | np.floating) and value == int(value)
    _make_dimension(self, int(value) if is_whole else value)


def _is_instance(kind: Any, value: Any) -> bool:
    """Count resource variables, such as Keras's weights, as `tf.Variable`s, as 1.15 did."""
    return ABCMeta.__instancecheck__(variables.Variable if kind is tf.Variable else kind, value)


class _OpCounts(dict[tf.Graph, int]):
    """Where TensorFlow finds the seed for a graph's next random op, if that has none of its own.

    In 1.15 it was the number of ops so far, and today it is the number of random ops.
    """

    def setdefault(self, graph: tf.Graph, default: int = 0) -> int:
        return graph.version

    def __getitem__(self, graph: tf.Graph) -> int:
        return graph.version

    def __setitem__(self, graph: tf.Graph, seed: int) -> None:
        """Keep nothing, as the graph does the counting."""


_SWITCHES: list[tuple[Any, dict[str, Any]]] = [
    (tf.Dimension, {"__init__": _lenient_dimension}),
    (tensor_shape, {"_TENSORSHAPE_V2_OVERRIDE": False}),
    (resource_variables_toggle, {"_DEFAULT_USE_RESOURCE": False}),
    (tf.Dimension, {"__truediv__": tf.Dimension.__floordiv__}),  # as in Python 2
    (variables.VariableMetaclass, {"__instancecheck__": _is_instance}),
    (tf.Tensor, {"_USE_EQUALITY": False}),
    # These give the same results, but faster: a layer compares each new weight with all others.
    (variables.Variable, {"__hash__": object.__hash__, "__eq__": object.__eq__}),
]


@contextmanager
def tensorflow_1(whole_program: bool = False) -> Iterator[None]:
    """Make TensorFlow behave as version 1 within the block, and restore it afterwards.

    That covers shapes, reference variables, control flow, tensor equality and Keras layers' names.
    """
    with ExitStack() as stack:
        if has_extra():
            from graphkit.tf1_shim.keras_layers import keras_1

            stack.enter_context(keras_1(whole_program))
            layers = importlib.import_module("tf_keras.src.legacy_tf_layers.normalization")
            stack.enter_context(replaced(normalization, {"normalization": layers}))
        for owner, names in _MOVED:
            stack.enter_context(added(owner, names))
        for owner, names in [*_SWITCHES, *tensor_habits(whole_program)]:
            stack.enter_context(replaced(owner, names))
        if whole_program:  # stored runs of a stage keep the seeds that they have
            stack.enter_context(replaced(random_seed, {"_graph_to_seed_dict": _OpCounts()}))
        stack.enter_context(lenient_flags())
        stack.enter_context(v1_control_flow())
        stack.callback(_use_version_2, tf2.enabled())
        _use_version_2(False)
        yield


def _use_version_2(wanted: bool) -> None:
    """Set TensorFlow's main switch, and let `tf.data` choose its classes by it again."""
    if wanted:
        tf2.enable()
    else:
        tf2.disable()
    for name in v2_compat._DATA_V2_CALLBACKS.list():
        v2_compat._DATA_V2_CALLBACKS.lookup(name)()


@contextmanager
def isolated_process_state(seed: int) -> Iterator[None]:
    """Seed Python's and NumPy's generators, and undo the block's changes to the process afterwards.

    The generators, working folder, environment, logging and warning filters are restored. The block
    sees no command-line arguments, and what it prints goes to stderr because it is not a result.
    """
    loggers = [logging.root, tf.get_logger()]
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(os.chdir, Path.cwd())
        stack.callback(_restore_environment, dict(os.environ))
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            stack.enter_context(replaced(logger, {"handlers": list(logger.handlers)}))
        stack.enter_context(replaced(sys, {"argv": sys.argv[:1]}))
        stack.enter_context(redirect_stdout(sys.stderr))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "(?s).*deprecated")
        random.seed(seed)
        np.random.seed(seed)
        yield


@contextmanager
def capture_user_gradients(
    is_users: Callable[[str], bool],
) -> Iterator[dict[str, Callable[..., Any]]]:
    """Yield a dict that, once the block ends, holds the gradients that the user's code registered.

    `is_users` says whether a file name is the user's. The gradients are also removed from
    TensorFlow's registry, because a name can be registered only once. The dict maps each registered
    name to its function, which takes (op, *output gradients) and returns the gradients of the op's
    inputs.
    """
    registry, found = ops._gradient_registry._registry, dict[str, Callable[..., Any]]()
    before = set(registry)
    try:
        yield found
    finally:
        for name in registry.keys() - before:
            gradient = ops._gradient_registry.lookup(name)
            code = getattr(gradient, "__code__", None)
            if name.startswith("CustomGradient") or (code and is_users(code.co_filename)):
                found[name] = gradient
                del registry[name]


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update({name: text for name, text in before.items() if os.environ.get(name) != text})
