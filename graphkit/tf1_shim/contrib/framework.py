"""`tf.contrib.framework`, from tf-slim and TensorFlow."""

from collections.abc import Sequence
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.framework import ops, smart_cond
from tensorflow.python.ops import data_flow_ops, gen_audio_ops
from tensorflow.python.util import deprecation
from tf_slim.ops import arg_scope, variables

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay
from graphkit.tf1_shim.private_modules import Private

_PUBLIC = (
    *("is_tensor", "sort", "argsort", "TensorSpec", "CriticalSection", "assert_scalar"),
    *("assert_same_float_dtype", "convert_to_tensor_or_sparse_tensor"),
)
_FILES = ("ops.variables", "ops.ops", "framework.checkpoint_utils", "framework.tensor_util")


class _ArgScope(Overlay):
    """`python.ops.arg_scope`, which is imported both as the module and as the function."""

    __call__ = staticmethod(arg_scope.arg_scope)


def list_variables(checkpoint_dir: str) -> list[tuple[str, list[int]]]:
    return tf.train.list_variables(checkpoint_dir)


def load_variable(checkpoint_dir: str, name: str) -> Any:
    return tf.train.load_variable(checkpoint_dir, name)


def load_checkpoint(filepattern: str) -> Any:
    return tf.train.load_checkpoint(filepattern)


def init_from_checkpoint(checkpoint_dir: str, assignment_map: dict[str, Any]) -> None:
    tf.train.init_from_checkpoint(checkpoint_dir, assignment_map)


def reduce_sum_n(tensors: Sequence[tf.Tensor], name: str | None = None) -> tf.Tensor:
    return tf.add_n([tf.reduce_sum(tensor) for tensor in tensors], name)


def with_shape(expected_shape: Any, tensor: tf.Tensor) -> tf.Tensor:
    """Return `tensor` after checking its shape. A tensor of one element passes for a scalar."""
    if tf.is_tensor(expected_shape):
        with tf.control_dependencies([tf.assert_equal(tf.shape(tensor), expected_shape)]):
            return tf.identity(tensor)
    if len(expected_shape) == 0:
        return tf.reshape(tensor, [])
    return tf.ensure_shape(tensor, expected_shape)


def with_same_shape(expected_tensor: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    known = expected_tensor.shape.is_fully_defined()
    return with_shape(expected_tensor.shape if known else tf.shape(expected_tensor), tensor)


def stand_in() -> Overlay:
    own = (list_variables, load_variable, load_checkpoint, init_from_checkpoint, reduce_sum_n)
    framework = package(
        "framework",
        arg_scope,
        variables,
        **{name: getattr(tf, name) for name in _PUBLIC},
        **{function.__name__: function for function in (*own, with_shape, with_same_shape)},
        nest=Private(tf, "util.nest"),
        smart_cond=smart_cond.smart_cond,
        smart_constant_value=smart_cond.smart_constant_value,
        deprecated=deprecation.deprecated,
        deprecated_args=deprecation.deprecated_args,
        deprecated_arg_values=deprecation.deprecated_arg_values,
        get_name_scope=ops.get_name_scope,
        get_graph_from_inputs=ops._get_graph_from_inputs,
        prepend_name_scope=ops.prepend_name_scope,
        strip_name_scope=ops.strip_name_scope,
        audio_ops=gen_audio_ops,
        RecordInput=data_flow_ops.RecordInput,
        inner=[f"python.{file}" for file in _FILES],
    )
    framework.python.ops.arg_scope = _ArgScope("tf.contrib.framework.arg_scope", arg_scope)
    return framework
