"""Prefetching each GPU's share of the next batch while it works on this one."""

from collections.abc import Mapping

import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Field
from graphkit.tf_private import StagingArea
from graphkit.tower.output import Tensors


class Staging:
    """StagingAreas that prefetch one micro-batch of `fields` to the towers' devices.

    Build each transfer with `ahead`. Then run `first_send` once, and `next_send` with each
    micro-batch.
    """

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields = fields
        self._puts: list[tf.Operation] = []
        self._gets: list[tf.Operation] = []

    def ahead(self, batch: Tensors, host: str, device: str) -> Tensors:
        """Stage `batch` from `host` to `device`, and return what the previous run staged.

        `batch` and the result are keyed by field name, with the same shapes and types. `host` and
        `device` are TensorFlow device names.
        """
        with tf.device(host):
            sent = {name: _narrowed(t, self._fields[name].sent_as) for name, t in batch.items()}
        # TensorFlow keeps a GPU's int32 and string tensors in host memory anyway.
        stays = {name: t for name, t in sent.items() if t.dtype in (tf.int32, tf.string)}
        goes = {name: t for name, t in sent.items() if name not in stays}
        arrived = self._through_area(stays, host) | self._through_area(goes, device)
        with tf.device(device):
            return {name: tf.cast(arrived[name], tensor.dtype) for name, tensor in batch.items()}

    def first_send(self) -> tf.Operation:
        """Return an op that puts the first micro-batch into every StagingArea."""
        return tf.group(self._puts, name="first_send")

    def next_send(self) -> tf.Operation:
        """Return an op that puts the next micro-batch into every StagingArea.

        It also dequeues from every area, so that fields that a run does not use stay in step.
        """
        return tf.group(self._puts, self._gets, name="next_send")

    def _through_area(self, tensors: Tensors, device: str) -> dict[str, tf.Tensor]:
        """Add a StagingArea for `tensors` on `device`, and return the tensors dequeued from it."""
        if not (values := list(tensors.values())):
            return {}
        with tf.device(device):
            area = StagingArea([t.dtype for t in values], [t.shape for t in values])
            self._puts.append(area.put(values))
            taken = tf.nest.flatten(area.get())
            self._gets.append(taken[0].op)
            return {n: _with_known_shape(t) for n, t in zip(tensors, taken, strict=True)}


def _with_known_shape(tensor: tf.Tensor) -> tf.Tensor:
    """Return `tensor` through an op that makes its static shape known to Grappler."""
    if tensor.shape.is_fully_defined():
        return tf.reshape(tensor, tensor.shape)
    return tf.ensure_shape(tensor, tensor.shape)


def _narrowed(tensor: tf.Tensor, dtype: str | None) -> tf.Tensor:
    """Return `tensor` rounded and clipped to the integer `dtype`, or unchanged if that is None."""
    if dtype is None:
        return tensor
    return tf.saturate_cast(tf.round(tensor) if tensor.dtype.is_floating else tensor, dtype)
