"""Bringing each GPU its share of the next batch while it works on this one."""

from collections.abc import Mapping

import tensorflow.compat.v1 as tf

from graphkit.data.dataset import Field
from graphkit.tf_private import StagingArea
from graphkit.tower.output import Tensors


class Staging:
    """Run `first_send` once, and then `next_send` with each micro-batch."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self._fields = fields
        self._puts: list[tf.Operation] = []
        self._gets: list[tf.Operation] = []

    def ahead(self, batch: Tensors, host: str, device: str) -> Tensors:
        """The `batch` of a run ago, which `host` has sent to `device` meanwhile."""
        with tf.device(host):
            sent = {name: _narrowed(t, self._fields[name].sent_as) for name, t in batch.items()}
        # A GPU has int32 and text in host memory anyway.
        stays = {name: t for name, t in sent.items() if t.dtype in (tf.int32, tf.string)}
        goes = {name: t for name, t in sent.items() if name not in stays}
        arrived = self._through_area(stays, host) | self._through_area(goes, device)
        with tf.device(device):
            return {name: tf.cast(arrived[name], tensor.dtype) for name, tensor in batch.items()}

    def first_send(self) -> tf.Operation:
        return tf.group(self._puts, name="first_send")

    def next_send(self) -> tf.Operation:
        """It also takes from each area, or one that a run does not need would fall behind."""
        return tf.group(self._puts, self._gets, name="next_send")

    def _through_area(self, tensors: Tensors, device: str) -> dict[str, tf.Tensor]:
        if not (values := list(tensors.values())):
            return {}
        with tf.device(device):
            area = StagingArea([t.dtype for t in values], [t.shape for t in values])
            self._puts.append(area.put(values))
            taken = tf.nest.flatten(area.get())
            self._gets.append(taken[0].op)
            # Reshaped, so that Grappler knows the shapes.
            return {n: tf.reshape(t, t.shape) for n, t in zip(tensors, taken, strict=True)}


def _narrowed(tensor: tf.Tensor, dtype: str | None) -> tf.Tensor:
    if dtype is None:
        return tensor
    return tf.saturate_cast(tf.round(tensor) if tensor.dtype.is_floating else tensor, dtype)
