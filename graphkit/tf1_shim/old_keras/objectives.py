"""Standalone Keras's losses and metrics for whole programs, and how it averaged them.

Its cross-entropies clip probabilities, where `tf.keras` finds the logits behind them. So their
gradients vanish when the output is saturated.
"""

from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.api._v1 import keras

from graphkit.tf1_shim import standalone_habits as habits

K = keras.backend
Objective = Callable[..., tf.Tensor]


def _binary(target: Any, output: Any, from_logits: bool = False) -> tf.Tensor:
    if not from_logits:
        clipped = K.clip(output, K.epsilon(), 1 - K.epsilon())
        output = tf.log(clipped / (1 - clipped))
    return tf.nn.sigmoid_cross_entropy_with_logits(labels=target, logits=output)


def _categorical(target: Any, output: Any, from_logits: bool = False, axis: int = -1) -> tf.Tensor:
    if from_logits:
        return tf.nn.softmax_cross_entropy_with_logits(labels=target, logits=output, axis=axis)
    shares = output / tf.reduce_sum(output, axis, keepdims=True)
    return -tf.reduce_sum(target * tf.log(K.clip(shares, K.epsilon(), 1 - K.epsilon())), axis)


def _sparse(target: Any, output: Any, from_logits: bool = False, axis: int = -1) -> tf.Tensor:
    # The product hides the softmax from tf-keras.
    return K.sparse_categorical_crossentropy(target, output * 1, from_logits, axis)


def binary_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0
) -> tf.Tensor:
    if label_smoothing:
        y_true = y_true + label_smoothing * (0.5 - y_true)
    return K.mean(_binary(y_true, y_pred, from_logits), axis=-1)


def categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0
) -> tf.Tensor:
    if label_smoothing:
        y_true = y_true + label_smoothing * (1 / K.cast_to_floatx(K.shape(y_true)[-1]) - y_true)
    return _categorical(y_true, y_pred, from_logits)


def sparse_categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, axis: int = -1
) -> tf.Tensor:
    return _sparse(y_true, y_pred, from_logits, axis)


BACKEND = {
    "binary_crossentropy": _binary,
    "categorical_crossentropy": _categorical,
    "sparse_categorical_crossentropy": _sparse,
}
#: The losses and metrics that differ from tf-keras's, by name.
BY_NAME: dict[str, Any] = habits.LOSSES | {
    loss.__name__: loss
    for loss in (binary_crossentropy, categorical_crossentropy, sparse_categorical_crossentropy)
}


def get_loss(identifier: Any) -> Any:
    is_own = isinstance(identifier, str) and identifier in BY_NAME
    return BY_NAME[identifier] if is_own else keras.losses.get(identifier)


def get_metric(identifier: Any) -> Any:
    is_own = isinstance(identifier, str) and identifier in BY_NAME
    return BY_NAME[identifier] if is_own else keras.metrics.get(identifier)


def named_metric(given: Any, output: tf.Tensor, loss: Any) -> tuple[str, Any]:
    """Return the name and function of a metric that `compile` was `given` for one `output`."""
    if given not in ("accuracy", "acc", "crossentropy", "ce"):
        metric = get_metric(given)
        return getattr(metric, "name", None) or metric.__name__, metric
    function = getattr(loss, "fn", loss)  # that of a `Loss`, which Keras 2.3 has
    kind = "categorical"
    if K.int_shape(output)[-1] == 1 or function in (
        binary_crossentropy,
        keras.losses.binary_crossentropy,
    ):
        kind = "binary"
    elif function in (
        sparse_categorical_crossentropy,
        keras.losses.sparse_categorical_crossentropy,
    ):
        kind = "sparse_categorical"
    if given.startswith("acc"):
        return "acc", get_metric(f"{kind}_accuracy")
    return "ce", get_metric(f"{kind}_crossentropy")


def weighted_masked_objective(objective: Any) -> Objective:
    """Return a function of (y_true, y_pred, weights, mask) that gives the mean of `objective`.

    Steps that the mask hides and samples of weight zero do not count towards the mean.
    """

    def mean(y_true: Any, y_pred: Any, weights: Any, mask: Any = None) -> tf.Tensor:
        is_averaging = isinstance(objective, keras.losses.Loss) and objective.reduction != "sum"
        scores = (objective.call if is_averaging else objective)(y_true, y_pred)
        scores = K.cast(scores, K.floatx()) if scores.dtype == tf.bool else scores
        if mask is not None:
            shown = K.cast(mask, scores.dtype)
            scores = scores * shown / K.mean(shown)
        if weights is not None:
            per_sample = K.mean(scores, list(range(K.ndim(weights), K.ndim(scores) or 0)))
            scores = per_sample * weights / K.mean(K.not_equal(weights, 0))
        return K.mean(scores)

    return mean
