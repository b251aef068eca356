"""Packing many tensors into a few flat buffers, since each copy between devices has an overhead."""

from collections.abc import Mapping, Sequence

import tensorflow.compat.v1 as tf

from graphkit.tower.output import Tensors

_BUFFER_BYTES = 64 * 2**20


class Packing:
    """A layout of flat buffers for tensors with the names, shapes and types of those in `like`.

    A buffer holds one type. Ops are built on the current device.
    """

    def __init__(self, like: Mapping[str, tf.Variable]) -> None:
        self._like = like
        self._buffers: list[list[str]] = []
        filling: dict[tf.DType, tuple[list[str], int]] = {}
        for name, variable in like.items():
            names, used = filling.get(variable.dtype, ([], _BUFFER_BYTES))
            if used >= _BUFFER_BYTES:
                names, used = [], 0
                self._buffers.append(names)
            names.append(name)
            filling[variable.dtype] = names, used + self._size(name) * variable.dtype.size

    def pack(self, tensors: Tensors) -> list[tf.Tensor]:
        """Return `tensors`, keyed like `like`, flattened and joined into one vector per buffer.

        A missing one counts as zeros. `like` is the mapping of variables by name that this layout
        was made from.
        """

        def row(name: str) -> tf.Tensor:
            shape = [self._size(name)]
            if name not in tensors:
                return tf.zeros(shape, self._like[name].dtype)
            tensor = tensors[name]
            return tensor if tensor.shape == shape else tf.reshape(tensor, shape)

        return [tf.concat([row(name) for name in names], 0, "pack") for names in self._buffers]

    def unpack(self, buffers: Sequence[tf.Tensor]) -> dict[str, tf.Tensor]:
        """Return the tensors in `buffers` by name and in their original shapes, undoing `pack`."""
        rows: dict[str, tf.Tensor] = {}
        for names, buffer in zip(self._buffers, buffers, strict=True):
            parts = tf.split(buffer, [self._size(name) for name in names], name="unpack")
            rows |= dict(zip(names, parts, strict=True))
        return {
            name: rows[name] if v.shape.rank == 1 else tf.reshape(rows[name], v.shape)
            for name, v in self._like.items()
        }

    def _size(self, name: str) -> int:
        return self._like[name].shape.num_elements()
