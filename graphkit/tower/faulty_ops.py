"""Replacing ops that misbehave on a CPU as they are built, by a user's code or `tf.gradients`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit.tf_private import is_deterministic, op_callback
from graphkit.tower.onednn import overruns_heap, safe_filter_gradient
from graphkit.tower.sums import order_matters, ordered_sum


def replacing_faulty_ops() -> AbstractContextManager[None]:
    """Return a context in which each faulty op built in this thread gives a safe op's result.

    The faulty ops are those of `onednn.py` and `sums.py`. Each stays in the graph, but nothing
    reads it, so no step runs it. A `gradient_override_map` would not reach into the bodies of
    `cond` and `while_loop`.
    """
    return op_callback(_safe_outputs)


def _safe_outputs(
    kind: str, inputs: Sequence[Any], attributes: Any, outputs: Sequence[Any], **names: Any
) -> list[tf.Tensor] | None:
    """Return safe outputs for a new op of type `kind`, or None to leave it alone (an op callback).

    TensorFlow passes the op's input and output tensors, its `attributes` (unused here), and
    keywords that include its `graph`, which is None in eager mode.

    Returning `outputs` instead of None would turn a list of them into a tuple. One callback serves
    all faults, because a second would be given that None as its `outputs`.
    """
    if names["graph"] is None:
        return None
    if overruns_heap(kind, outputs) and not _is_on_gpu(outputs[0]):
        return [safe_filter_gradient(outputs[0], *inputs)]
    if order_matters(kind, inputs) and (is_deterministic() or not _is_on_gpu(outputs[0])):
        return [ordered_sum(inputs)]
    return None


def _is_on_gpu(tensor: tf.Tensor) -> bool:
    return tf.DeviceSpec.from_string(tensor.device).device_type == "GPU"
