"""Small pieces that the decoders, helpers and attention mechanisms share."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow.compat.v1 as tf


def axis_size(tensor: tf.Tensor, axis: int) -> int | tf.Tensor:
    """Return the size of an axis: an int if the graph knows it, or else a scalar tensor."""
    return tf.dimension_value(tensor.shape[axis]) or tf.shape(tensor)[axis]


def with_rank(value: Any, name: str, *ranks: int, dtype: tf.DType | None = None) -> tf.Tensor:
    """Return the argument `name` as a tensor, or raise ValueError if it has none of `ranks`."""
    tensor = tf.convert_to_tensor(value, dtype, name=name)
    if tensor.shape.ndims not in ranks:
        raise ValueError(
            f"{name} has the shape {tensor.shape}, and must have rank "
            f"{' or '.join(map(str, ranks))}. Reshape it, or declare its shape with set_shape."
        )
    return tensor


def embedding_function(embedding: Any) -> Callable[[tf.Tensor], tf.Tensor]:
    """Return a function from ids to vectors, given such a function or a [words, size] table."""
    return embedding if callable(embedding) else partial(tf.nn.embedding_lookup, embedding)


def check_layer(layer: Any, name: str) -> None:
    """Raise TypeError unless the argument `name` is None or a layer, of any copy of Keras."""
    if layer is not None and not hasattr(layer, "compute_output_shape"):
        raise TypeError(f"{name} is {layer!r}. Pass a layer, such as tf.layers.Dense(units).")


def projected_size(cell: Any, layer: Any) -> Any:
    """Return the shape of one example's output from `cell`, after `layer` if there is one."""
    if layer is None:
        return cell.output_size
    batched = tf.nest.map_structure(tf.TensorShape([None]).concatenate, cell.output_size)
    return tf.nest.map_structure(lambda shape: shape[1:], layer.compute_output_shape(batched))
