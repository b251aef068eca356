"""`tf.contrib.training`. Its loops for training and evaluation live on in tf-slim."""

from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.training import evaluation as core_evaluation
from tf_slim.training import evaluation, training

from graphkit.tf1_shim.contrib import _buckets, _hparams
from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay

_FILES = ("hparam", "training", "evaluation", "bucket_ops", "device_setter")


class GreedyLoadBalancingStrategy:
    """A `ps_strategy` that gives each op to the task with the least load so far, by `load_fn`."""

    def __init__(self, num_tasks: int, load_fn: Any) -> None:
        self._loads, self._load_fn = [0] * num_tasks, load_fn

    def __call__(self, op: tf.Operation) -> int:
        task = self._loads.index(min(self._loads))
        self._loads[task] += self._load_fn(op)
        return task


def byte_size_load_fn(op: tf.Operation) -> int:
    """Return the bytes of the one output of `op`."""
    (output,) = op.outputs
    shape = output.shape if output.shape.is_fully_defined() else op.get_attr("shape")
    return tf.TensorShape(shape).num_elements() * output.dtype.size


def stand_in() -> Overlay:
    return package(
        "training",
        training,
        evaluation,
        HParams=_hparams.HParams,
        parse_values=_hparams.parse_values,
        bucket=_buckets.bucket,
        bucket_by_sequence_length=_buckets.bucket_by_sequence_length,
        evaluate_once=core_evaluation._evaluate_once,
        get_or_create_eval_step=core_evaluation._get_or_create_eval_step,
        StopAfterNEvalsHook=core_evaluation._StopAfterNEvalsHook,
        GreedyLoadBalancingStrategy=GreedyLoadBalancingStrategy,
        byte_size_load_fn=byte_size_load_fn,
        inner=[f"python.training.{file}" for file in _FILES],
    )
