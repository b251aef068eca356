"""The losses that `model.loss` can name, and what a trivial predictor would score on them."""

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.imported.options import LABEL
from graphkit.tower.output import Tensors


def named_loss(kind: str, scores: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
    """The mean over all values, and the metrics that go with it.

    For `cross_entropy`, `scores` are logits. `label` holds class numbers, or has the scores' shape
    and holds probabilities. A single score stands for two classes.
    """
    scores = tf.cast(scores, tf.float32)
    classes = scores.shape[-1] if scores.shape.rank and scores.shape.rank > 1 else None
    if kind != "cross_entropy" or classes == 1 or scores.shape.rank == 1:
        truth = _like(scores, tf.cast(label, tf.float32))
        if kind != "cross_entropy":
            measure = tf.square if kind == "squared_error" else tf.abs
            return tf.reduce_mean(measure(scores - truth)), {}
        each = tf.nn.sigmoid_cross_entropy_with_logits(labels=truth, logits=scores)
        return tf.reduce_mean(each), _accuracy(scores > 0, truth > 0.5)
    best = tf.argmax(scores, -1)
    if label.shape.rank == scores.shape.rank and label.shape[-1] == classes:
        each = tf.nn.softmax_cross_entropy_with_logits_v2(tf.cast(label, tf.float32), scores)
        return tf.reduce_mean(each), _accuracy(best, tf.argmax(label, -1))
    truth = _like(best, tf.cast(label, tf.int64))
    each = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=truth, logits=scores)
    return tf.reduce_mean(each), _accuracy(best, truth)


def trivial_scores(kind: str | None, labels: np.ndarray) -> tuple[dict[str, float], str]:
    """Those of the best constant answer for `labels` [N, ...], and what that answer is."""
    if kind == "squared_error":
        return {"loss": float(labels.var(0, dtype=np.float64).mean())}, "the mean label"
    if kind == "absolute_error":
        return {"loss": float(np.abs(labels - np.median(labels, 0)).mean())}, "the median label"
    is_one_hot = labels.ndim > 1 and labels.shape[-1] > 1 and np.allclose(labels.sum(-1), 1)
    classes = labels.argmax(-1) if is_one_hot else labels
    if not np.array_equal(classes, np.round(classes)):
        return {}, ""
    shares = np.unique(classes, return_counts=True)[1] / classes.size
    entropy = {"loss": float(-(shares * np.log(shares)).sum())} if kind else {}
    return entropy | {"accuracy": float(shares.max())}, "each class by its share of these labels"


def _like(model: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
    """`label` in the shape of `model`. Broadcasting [B] against [B, 1] would be silently wrong."""
    counts = [t.shape[1:].num_elements() if t.shape.rank else None for t in (model, label)]
    if None not in counts and counts[0] != counts[1] and model.shape[0] == label.shape[0]:
        raise InputError(
            f"The field '{LABEL}' has shape {label.shape}, and the first output calls for "
            f"{model.shape}. Check the order of model.outputs, and model.loss."
        )
    return tf.reshape(label, tf.shape(model))


def _accuracy(found: tf.Tensor, truth: tf.Tensor) -> Tensors:
    return {"accuracy": tf.reduce_mean(tf.cast(tf.equal(found, truth), tf.float32))}
