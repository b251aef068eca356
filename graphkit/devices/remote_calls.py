"""Calling a Python function of a worker process, through TensorFlow's own runtime.

A `PyFunc` op looks its token up in the process that runs it. `tf.py_func` numbers the tokens, so
only the process that built the op has them; here both sides agree on a name.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit import tf_private

#: The tokens of the functions that a worker offers. The number changes when a call's arguments or
#: results do.
JOIN, LOAD, LOAD_ERROR = (f"graphkit/1/{name}" for name in ("join", "load", "load_error"))

_offered: dict[str, Callable[..., Any]] = {}


def offer(token: str, function: Callable[..., Any]) -> None:
    """Register `function` in this process, to be run by ops that `call` builds with `token`.

    It gets the op's inputs as positional NumPy values, and returns one array for each of that
    `call`'s `dtypes`.
    """
    _offered[token] = function  # TensorFlow's reference is weak
    tf_private.register_py_func(token, function)


def call(
    device: str, token: str, arguments: Sequence[Any], dtypes: Sequence[Any]
) -> list[tf.Tensor]:
    """Build an op that runs the function offered as `token` in the process that owns `device`.

    The function gets the values of the tensors `arguments` as positional NumPy arguments. Returns
    its results, one tensor of unknown static shape for each of `dtypes`. A dtype is a TensorFlow
    type or its name, such as "float32".
    """
    with tf.device(device):
        return tf.raw_ops.PyFunc(
            input=arguments, token=token, Tout=dtypes, name=token.rpartition("/")[2]
        )
