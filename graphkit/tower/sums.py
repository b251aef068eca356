"""Sums whose rounding does not depend on timing.

`AddN` starts from the first input whose memory it can take over, and whether another op still
holds an input is a race. With three or more terms that changes the order of the additions, and so
the last bit, which training then amplifies. Two terms give the same bits in either order.
"""

from collections.abc import Sequence
from functools import reduce

import tensorflow.compat.v1 as tf


def ordered_sum(terms: Sequence[tf.Tensor]) -> tf.Tensor:
    """Return the sum of `terms`, added from left to right."""
    return reduce(lambda total, term: tf.add_n([total, term]), terms)


def tree_sum(terms: Sequence[tf.Tensor]) -> tf.Tensor:
    """Return the sum of `terms`, adding neighbouring pairs first and then pairs of their sums.

    Summing each machine's 2, 4 or 8 towers first gives the same bits as one machine with all.
    """
    while len(terms) > 1:
        terms = [ordered_sum(terms[start : start + 2]) for start in range(0, len(terms), 2)]
    return terms[0]


def order_matters(kind: str, terms: Sequence[tf.Tensor]) -> bool:
    """Return whether an op of type `kind` on the inputs `terms` may round differently each run."""
    if kind != "AddN" or len(terms) < 3:
        return False
    return terms[0].dtype.is_floating or terms[0].dtype.is_complex


def distinct_rows(rows: tf.Tensor, updates: tf.Tensor) -> list[tf.Tensor]:
    """Return [rows, updates] of a scatter or a sparse gradient, with equal rows' updates summed.

    A large scatter adds to a repeated row in no fixed order. `rows` that are not a vector with one
    update each are returned as they are.
    """
    if rows.shape.rank != 1 or not updates.shape.rank:
        return [rows, updates]
    distinct, places = tf.unique(rows)
    return [distinct, tf.unsorted_segment_sum(updates, places, tf.size(distinct))]
