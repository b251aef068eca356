"""The losses that `model.loss` can name, and what a trivial predictor would score on them."""

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.errors import InputError
from graphkit.graphdef.model_graph import ModelGraph
from graphkit.graphdef.nodes import Port
from graphkit.imported.options import LABEL
from graphkit.tower.failures import PROBABILITIES
from graphkit.tower.output import Tensors

#: Sigmoid cross-entropy, in which each score is an independent binary label.
BINARY = "binary_cross_entropy"
_KEEPS_ORDER = ("Identity", "Reshape", "Squeeze", "ExpandDims", "Cast")
_ROUNDING = 1e-2  # the tolerance for a sum of probabilities that were stored with few digits


def logits_behind(graph: ModelGraph, output: Port) -> tuple[Port, str | None]:
    """Return the logits behind `output`, and its final activation: "Softmax" or "Sigmoid".

    Return `(output, None)` if it ends in neither.
    """
    nodes, passed = graph.view.nodes, set()
    node = nodes[output.node]
    while node.op in (*_KEEPS_ORDER, "Transpose"):
        passed.add(node.op)
        node = nodes[node.inputs[0].node]
    kind = node.op
    if kind == "RealDiv" and [nodes[port.node].op for port in node.inputs] == ["Exp", "Sum"]:
        kind, node = "Softmax", nodes[node.inputs[0].node]  # as Keras builds it for images
    if kind not in ("Softmax", "Sigmoid"):
        return output, None
    last = [(graph.view.shape(port) or [None])[-1] for port in (output, node.inputs[0])]
    if "Transpose" in passed or (kind == "Softmax" and None not in last and last[0] != last[1]):
        raise InputError(
            f"cross_entropy needs the classes on the last axis, and {output} of {graph.label} "
            f"rearranges them. Put {node.name} first in model.outputs."
        )
    return node.inputs[0], kind


def named_loss(kind: str, scores: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, Tensors]:
    """Return the mean loss of type `kind`, and its metrics (accuracy, for a cross-entropy).

    `kind` is "cross_entropy", "binary_cross_entropy", "squared_error" or "absolute_error". For
    "cross_entropy", `scores` are logits [B, ..., classes], and `label` holds either class indices
    [B, ...] or probabilities in the shape of `scores`. A single score for each example stands for
    two classes. For the other kinds, `label` has one value for each score; the binary kind takes
    logits, and labels from 0 to 1. The metrics are {"accuracy": a fraction}, or {} for the errors.
    """
    scores, label = tf.cast(scores, tf.float32), tf.cast(label, tf.float32)
    if kind.endswith("_error"):
        measure = tf.square if kind == "squared_error" else tf.abs
        return tf.reduce_mean(measure(scores - _like(scores, label))), {}
    if scores.shape.rank == 4 and _has_classes_first(scores.shape.as_list(), label.shape):
        scores = tf.transpose(scores, [0, 2, 3, 1])
        label = tf.transpose(label, [0, 2, 3, 1]) if label.shape.rank == 4 else label
    classes = scores.shape[-1] if scores.shape.rank and scores.shape.rank > 1 else None
    if kind == BINARY or classes == 1 or scores.shape.rank == 1:
        truth = _checked(_like(scores, label), (label >= 0) & (label <= 1), "lie from 0 to 1")
        tf.add_to_collection(PROBABILITIES, truth.op)
        each = tf.nn.sigmoid_cross_entropy_with_logits(labels=truth, logits=scores)
        return tf.reduce_mean(each), _accuracy(scores > 0, truth > 0.5)
    best = tf.argmax(scores, -1)
    if label.shape.rank == scores.shape.rank and label.shape[-1] == classes:
        truth = _checked(label, tf.abs(tf.reduce_sum(label, -1) - 1) < _ROUNDING, "add up to 1")
        each = tf.nn.softmax_cross_entropy_with_logits_v2(truth, scores)
        return tf.reduce_mean(each), _accuracy(best, tf.argmax(label, -1))
    whole = _checked(label, tf.equal(label, tf.round(label)), "be whole numbers")
    truth = _like(best, tf.cast(whole, tf.int64))
    each = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=truth, logits=scores)
    return tf.reduce_mean(each), _accuracy(best, truth)


def baseline_scores(kind: str | None, labels: np.ndarray) -> tuple[dict[str, float], str]:
    """Return the metrics of the best constant prediction of `labels` [N, ...], and its description.

    `kind` is a named loss, or None for accuracy alone. Return `({}, "")` if classes are expected
    and the labels are not classes. The metrics are "loss", unless `kind` is None, and "accuracy" (a
    fraction), unless `kind` is "squared_error" or "absolute_error". The description is a phrase
    such as "the mean label".
    """
    if kind == "squared_error":
        return {"loss": float(labels.var(0, dtype=np.float64).mean())}, "the mean label"
    if kind == "absolute_error":
        return {"loss": float(np.abs(labels - np.median(labels, 0)).mean())}, "the median label"
    if kind == BINARY:
        share = labels.mean(0 if labels.ndim == 2 else None, dtype=np.float64).clip(1e-9, 1 - 1e-9)
        loss = -(share * np.log(share) + (1 - share) * np.log1p(-share)).mean()
        right = (labels > 0.5) == (share > 0.5)
        return {"loss": float(loss), "accuracy": float(right.mean())}, "each label's mean"
    is_one_hot = labels.ndim > 1 and labels.shape[-1] > 1 and np.allclose(labels.sum(-1), 1)
    classes = labels.argmax(-1) if is_one_hot else labels
    if not np.array_equal(classes, np.round(classes)):
        return {}, ""
    shares = np.unique(classes, return_counts=True)[1] / classes.size
    entropy = {"loss": float(-(shares * np.log(shares)).sum())} if kind else {}
    return entropy | {"accuracy": float(shares.max())}, "each class by its share of these labels"


def _has_classes_first(scores: list[int | None], label: tf.TensorShape) -> bool:
    """Return whether only scores of the shape [B, classes, H, W] fit a mask of shape `label`."""
    sizes = label.as_list()[1:] if label.rank else []
    sizes = sizes[1:] if len(sizes) == 3 and sizes[0] == 1 else sizes
    return sizes == scores[2:] != scores[1:3]


def _checked(label: tf.Tensor, valid: tf.Tensor, rule: str) -> tf.Tensor:
    """Return `label`, with a run-time assertion that all of `valid` is true.

    `rule` ends the error message "the values of 'label' must ...".
    """
    text = f"For cross_entropy with this output, the values of '{LABEL}' must {rule}"
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(valid), data=[text])]):
        return tf.identity(label)


def _like(model: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
    """Reshape `label` to the shape of the tensor `model`, or raise InputError if sizes differ.

    Broadcasting [B] against [B, 1] instead would be silently wrong.
    """
    counts = [t.shape[1:].num_elements() if t.shape.rank else None for t in (model, label)]
    if None not in counts and counts[0] != counts[1] and model.shape[0] == label.shape[0]:
        raise InputError(
            f"The field '{LABEL}' has shape {label.shape}, and the first output calls for "
            f"{model.shape}. Check the order of model.outputs, and model.loss."
        )
    return tf.reshape(label, tf.shape(model))


def _accuracy(found: tf.Tensor, truth: tf.Tensor) -> Tensors:
    """Return {"accuracy": the fraction of elements in which `found` equals `truth`}."""
    return {"accuracy": tf.reduce_mean(tf.cast(tf.equal(found, truth), tf.float32))}
