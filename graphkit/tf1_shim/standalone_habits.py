"""Where standalone Keras 2.2 computed otherwise than `tf.keras`, under the same names.

This module needs the extra `tf1`.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.training import moving_averages
from tf_keras.api._v1 import keras
from tf_keras.src.engine import base_layer_v1, functional, training_v1

from graphkit.tf1_shim.old_keras.patching import if_standalone
from graphkit.tf1_shim.overlay import replaced


def cosine_similarity(y_true: tf.Tensor, y_pred: tf.Tensor, axis: int = -1) -> tf.Tensor:
    """Return the cosine of the angle between the two, as `tf.keras` 1.15's loss did too."""
    return -keras.losses.cosine_similarity(y_true, y_pred, axis)


def cosine_proximity(y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
    return -cosine_similarity(y_true, y_pred)


def hinge(y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
    """Return the hinge loss. Unlike in later versions, a label of 0 does not become -1."""
    return tf.reduce_mean(tf.nn.relu(1 - y_true * y_pred), -1)


def squared_hinge(y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.nn.relu(1 - y_true * y_pred) ** 2, -1)


def binary_accuracy(y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
    """Return the share of scores that round to their label. A score of 2 or -1 matches none."""
    return tf.reduce_mean(tf.cast(tf.equal(y_true, tf.round(y_pred)), y_pred.dtype), -1)


#: The losses and metrics that differ from tf-keras's, by name.
TF_KERAS_LOSSES = dict.fromkeys(
    ["cosine", "cosine_proximity", "cosine_similarity"], cosine_similarity
)
LOSSES_OF_2_3 = dict.fromkeys(["cosine", "cosine_proximity"], cosine_proximity)
LOSSES: dict[str, Any] = LOSSES_OF_2_3 | {
    f.__name__: f for f in (hinge, squared_hinge, binary_accuracy)
}


def batch_dot(x: tf.Tensor, y: tf.Tensor, axes: Any = None) -> tf.Tensor:
    """Return `backend.batch_dot` as it was: past three axes, all but the last two are a batch's."""
    ranks = [x.shape.rank, y.shape.rank]
    if (rank := max(ranks)) <= 3:
        return keras.backend.batch_dot(x, y, axes)
    along = [ranks[0] - 1, ranks[1] - 2] if axes is None else np.broadcast_to(axes, 2)
    x, y = (t[(..., *[None] * (rank - own))] for t, own in zip((x, y), ranks, strict=True))
    product = tf.matmul(x, y, bool(along[0] != rank - 1), bool(along[1] == rank - 1))
    first = sum(ranks) - 3 if ranks[0] > ranks[1] else ranks[0] - 1
    added = list(range(first, first + rank - min(ranks)))
    return tf.squeeze(product, added) if added else product


def resize_images(
    x: tf.Tensor, rows: int, columns: int, data_format: str, interpolation: str = "nearest"
) -> tf.Tensor:
    """Enlarge pictures by whole factors. Bilinear samples start at the first pixel's centre."""
    if interpolation != "bilinear":
        return keras.backend.resize_images(x, rows, columns, data_format, interpolation)
    if data_format == "channels_first":
        last = resize_images(tf.transpose(x, [0, 2, 3, 1]), rows, columns, "", interpolation)
        return tf.transpose(last, [0, 3, 1, 2])
    resized = tf.image.resize_bilinear(x, tf.shape(x)[1:3] * [rows, columns])
    resized.set_shape([None, x.shape[1] * rows, x.shape[2] * columns, None])
    return resized


@contextmanager
def standalone_habits() -> Iterator[None]:
    """Within the block, the layers that belong to standalone Keras behave as its own did."""
    layer, norm = base_layer_v1.Layer, keras.layers.BatchNormalization
    habits: list[tuple[Any, str, Callable[..., Any]]] = [
        (layer, "_handle_activity_regularization", _summed_activity),
        (keras.layers.UpSampling2D, "call", _upsampled),
        (norm, "call", _counting),
        (norm, "_assign_moving_average", _debiased),
    ]
    with ExitStack() as stack:
        for owner, name, habit in habits:
            stack.enter_context(replaced(owner, {name: if_standalone(habit, getattr(owner, name))}))
        trainable, updates = layer.trainable, layer.updates
        own = {
            "trainable": trainable.setter(if_standalone(_set_trainable, trainable.fset)),
            "updates": property(if_standalone(_updates, updates.fget)),
        }
        stack.enter_context(replaced(layer, own))
        yield


def _summed_activity(_: Any, layer: Any, inputs: Any, outputs: Any) -> None:
    """Add a layer's activity penalty, which is a sum over the batch and not a mean."""
    for output in tf.nest.flatten(outputs) if layer.activity_regularizer else ():
        with tf.name_scope("ActivityRegularizer"):
            layer.add_loss(tf.convert_to_tensor(layer.activity_regularizer(output)), inputs=inputs)


def _upsampled(_: Any, layer: Any, inputs: tf.Tensor) -> tf.Tensor:
    rows, columns = layer.size
    return resize_images(inputs, rows, columns, layer.data_format, layer.interpolation)


def _counting(usual: Any, layer: Any, inputs: tf.Tensor, *rest: Any, **named: Any) -> tf.Tensor:
    """Call a batch norm, after noting how many values it takes each channel's statistics from."""
    vars(layer)["_count"] = (
        tf.cast(tf.size(inputs), tf.float32) / layer.moving_mean.shape.num_elements()
    )
    return usual(layer, inputs, *rest, **named)


def _debiased(
    usual: Any, layer: Any, variable: tf.Variable, value: tf.Tensor, momentum: Any, size: Any
) -> tf.Tensor:
    """Move a batch norm's statistic. The average starts from the first batch, not the old value."""
    if variable is layer.moving_variance:
        value *= tf.cast(layer._count / (layer._count - 1 - layer.epsilon), value.dtype)
    if not layer._debiases:
        return usual(layer, variable, value, momentum, size)
    return moving_averages.assign_moving_average(variable, value, momentum, zero_debias=True)


def _set_trainable(usual: Any, layer: Any, value: bool) -> None:
    """Set `trainable`. A model keeps it to itself, and does not pass it on to its layers."""
    if isinstance(layer, training_v1.Model | functional.Functional):
        layer._trainable = value
    else:
        usual(layer, value)


def _updates(usual: Any, layer: Any) -> list[Any]:
    """Return the updates of a layer's statistics, without those inside a model that is frozen."""
    inner = (each for each in layer._flatten_layers() if isinstance(each, functional.Functional))
    frozen = {
        id(u) for model in inner if not (model.trainable or model.stateful) for u in usual(model)
    }
    return [update for update in usual(layer) if id(update) not in frozen]
