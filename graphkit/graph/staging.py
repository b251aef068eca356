"""Bringing each GPU its share of the next batch while it works on this one."""

from collections.abc import Mapping

import tensorflow.compat.v1 as tf
from tensorflow.python.ops.data_flow_ops import StagingArea

from graphkit.data.dataset import Field
from graphkit.tower.output import Tensors


def staged(
    batch: Tensors, fields: Mapping[str, Field], host: str, device: str
) -> tuple[Tensors, tf.Operation]:
    """The batch that `device` got a run ago, and the op that sends it `batch`, from `host`."""
    with tf.device(host):
        sent = {name: _narrowed(tensor, fields[name].sent_as) for name, tensor in batch.items()}
    # A GPU has int32 and text in host memory anyway.
    stays = [name for name, tensor in sent.items() if tensor.dtype in (tf.int32, tf.string)]
    arrived: dict[str, tf.Tensor] = {}
    sends = []
    for names, place in ((stays, host), ([name for name in sent if name not in stays], device)):
        if tensors := [sent[name] for name in names]:
            with tf.device(place):
                area = StagingArea([t.dtype for t in tensors], [t.shape for t in tensors])
                sends.append(area.put(tensors))
                for name, tensor in zip(names, tf.nest.flatten(area.get()), strict=True):
                    arrived[name] = tf.reshape(tensor, tensor.shape)  # so that Grappler knows it
    with tf.device(device):
        return {n: tf.cast(arrived[n], t.dtype) for n, t in batch.items()}, tf.group(sends)


def _narrowed(tensor: tf.Tensor, dtype: str | None) -> tf.Tensor:
    if dtype is None:
        return tensor
    return tf.saturate_cast(tf.round(tensor) if tensor.dtype.is_floating else tensor, dtype)
