"""`tf.contrib.eager`, as far as TensorFlow still has it."""

from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.eager import backprop, context
from tensorflow.python.ops import resource_variable_ops, variable_scope
from tensorflow.python.trackable import autotrackable

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def iterator(dataset: tf.data.Dataset) -> Any:
    if not tf.executing_eagerly():
        raise RuntimeError("tfe.Iterator needs tf.enable_eager_execution() to be called first.")
    return iter(dataset)


def stand_in() -> Overlay:
    public = ("enable_eager_execution", "executing_eagerly", "GradientTape", "custom_gradient")
    of_context = (
        "num_gpus",
        "DEVICE_PLACEMENT_EXPLICIT",
        "DEVICE_PLACEMENT_SILENT",
        "SYNC",
        "ASYNC",
    )
    return package(
        "eager",
        **{name: getattr(tf, name) for name in (*public, "function", "TensorSpec")},
        **{name: getattr(context, name) for name in of_context},
        in_eager_mode=tf.executing_eagerly,
        defun=tf.function,
        py_func=tf.py_function,
        Variable=resource_variable_ops.ResourceVariable,
        EagerVariableStore=variable_scope.EagerVariableStore,
        Iterator=iterator,
        Checkpoint=tf.train.Checkpoint,
        Checkpointable=autotrackable.AutoTrackable,
        gradients_function=backprop.gradients_function,
        value_and_gradients_function=backprop.val_and_grad_function,
        implicit_gradients=backprop.implicit_grad,
        implicit_value_and_gradients=backprop.implicit_val_and_grad,
        inner=["python.tfe"],
    )
