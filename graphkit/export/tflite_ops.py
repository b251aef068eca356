"""The ops whose meaning changes on the way to TFLite, and what an export holds in their place.

Each function says what the converter or LiteRT would otherwise make of its op.
"""

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.export.splicing import Equivalent
from graphkit.graphdef.nodes import Node


def _softplus(_: Node, x: tf.Tensor) -> tf.Tensor:
    """LiteRT's softplus is log(1 + exp(x)), which is infinite from x = 89 on."""
    return tf.nn.relu(x) + tf.log(1 + tf.exp(-tf.abs(x)))


def _one_hot(
    node: Node, indices: tf.Tensor, depth: tf.Tensor, on: tf.Tensor, off: tf.Tensor
) -> tf.Tensor | None:
    """Only the lower 32 bits of an index count."""
    if indices.dtype != tf.int64:
        return None
    clipped = tf.maximum(tf.minimum(indices, tf.cast(depth, tf.int64)), -1)
    return tf.one_hot(clipped, depth, on, off, node.attribute("axis").i)


def _segment_sum(_: Node, data: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    """LiteRT's sum fails if the ids skip a segment."""
    ids = tf.cast(ids, tf.int32)
    return tf.unsorted_segment_sum(data, ids, tf.maximum(tf.reduce_max(ids) + 1, 0))


def _suppress(
    node: Node,
    boxes: tf.Tensor,
    scores: tf.Tensor,
    most: tf.Tensor,
    overlap: tf.Tensor,
    least_score: tf.Tensor | float = -np.inf,
) -> list[tf.Tensor]:
    """The result is always padded, and equal scores are in another order."""
    kept = _kept_boxes(boxes, scores, most, overlap, least_score)
    has_count = node.op == "NonMaxSuppressionV4"
    return [_padded(node, kept, most), tf.size(kept)] if has_count else [kept]


def _suppress_with_scores(
    node: Node,
    boxes: tf.Tensor,
    scores: tf.Tensor,
    most: tf.Tensor,
    overlap: tf.Tensor,
    least_score: tf.Tensor,
    sigma: tf.Tensor,
) -> list[tf.Tensor]:
    """The results are always padded."""
    if tf.get_static_value(sigma) == 0:
        kept = _kept_boxes(boxes, scores, most, overlap, least_score)
        lowered = tf.gather(scores, kept)
    else:
        kept, lowered, count = tf.raw_ops.NonMaxSuppressionV5(
            boxes=_with_areas(boxes),
            scores=scores,
            max_output_size=most,
            iou_threshold=overlap,
            score_threshold=least_score,
            soft_nms_sigma=sigma,
            pad_to_max_output_size=True,
        )
        kept, lowered = kept[:count], lowered[:count]
    return [_padded(node, kept, most), _padded(node, lowered, most), tf.size(kept)]


def _kept_boxes(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    most: tf.Tensor,
    overlap: tf.Tensor,
    least_score: tf.Tensor | float,
) -> tf.Tensor:
    """Return the indices of the `boxes` [N, 4] that TensorFlow's suppression keeps, best first."""
    # Ranks have no ties, and `top_k` puts the earlier of equal scores first, as TensorFlow does.
    order = tf.nn.top_k(scores, tf.shape(scores)[0]).indices
    candidates = tf.reduce_sum(tf.cast(scores > least_score, tf.int32))
    ranks = tf.cast(candidates - tf.range(tf.shape(scores)[0]), tf.float32)
    kept, count = tf.raw_ops.NonMaxSuppressionV4(
        boxes=tf.gather(_with_areas(boxes), order),
        scores=ranks,
        max_output_size=most,
        # LiteRT also suppresses at the threshold itself.
        iou_threshold=tf.minimum(overlap * (1 + 2.0**-23) + np.finfo(np.float32).tiny, 1.0),
        score_threshold=0.5,
        pad_to_max_output_size=True,
    )
    return tf.gather(order, kept[:count])


def _with_areas(boxes: tf.Tensor) -> tf.Tensor:
    """Return `boxes` [N, 4] with each that has no area replaced by one that overlaps no other.

    LiteRT would choose a box without area over and over.
    """
    has_area = tf.abs((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])) > 0
    places = tf.cast(tf.range(tf.shape(boxes)[0]), tf.float32)[:, None]
    apart = (tf.reduce_max(tf.abs(boxes)) + 1) * (places * [2, 0, 2, 0] + [1, 0, 2, 1])
    return tf.where_v2(has_area[:, None], boxes, apart)


def _padded(node: Node, values: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
    """Return the vector `values`, filled with zeros up to `length` if the op `node` pads."""
    if not node.attribute("pad_to_max_output_size").b:
        return values
    return tf.pad(values, [[0, length - tf.size(values)]])


EQUIVALENTS: dict[str, Equivalent] = {
    "Softplus": _softplus,
    "OneHot": _one_hot,
    "SegmentSum": _segment_sum,
    **{f"NonMaxSuppressionV{version}": _suppress for version in (2, 3, 4)},
    "NonMaxSuppressionV5": _suppress_with_scores,
}
