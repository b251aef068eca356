"""Higher-order CRF terms over superpixels, after Arnab et al. 2016 and Mata and Ben-Yosef 2018."""

from collections.abc import Sequence

import tensorflow.compat.v1 as tf

from graphkit import Context
from graphkit.stages.deeplab.segments import Segments

_EPSILON = 1e-5
_IDS_PER_IMAGE = 2**32


class SuperpixelTerms:
    """The energy of the named `terms` over int32 `superpixels` [B, H, W], whose ids are arbitrary.

    Each term T says how well the rest of a pixel's superpixel agrees with a class, from 0 to 1,
    and costs low x T + high x (1 - T). The weights are made in the current variable scope.
    """

    def __init__(
        self, context: Context, superpixels: tf.Tensor, terms: Sequence[str], classes: int
    ) -> None:
        self._terms = terms
        self._low, self._high = _weights(len(terms), classes)
        images = tf.range(tf.shape(superpixels, out_type=tf.int64)[0])[:, None, None]
        keys = tf.cast(superpixels, tf.int64) + images * _IDS_PER_IMAGE
        distinct, self._ids = tf.unique(tf.reshape(keys, [-1]), tf.int64)
        count = tf.size(distinct, out_type=tf.int64)
        self._pixels = Segments(context, self._ids, count)
        if "attachment" in terms:
            grid = tf.reshape(self._ids, tf.shape(superpixels))
            owners, self._others = _touching(grid, count)
            self._pairs = Segments(context, owners, count)
            self._apart = tf.cast(tf.not_equal(owners, self._others), tf.float32)[:, None]

    def energy(self, probabilities: tf.Tensor) -> tf.Tensor:
        """Return each pixel's cost for each class, given `probabilities`; both [B x H x W, C]."""
        whole, rest = self._products(probabilities)
        agreement = {"superpixel": rest}
        if "containment" in self._terms:
            largest = tf.reduce_max(probabilities, 1, keepdims=True)
            lifted = probabilities + largest * tf.cast(probabilities < largest, tf.float32)
            _, agreement["containment"] = self._products(lifted)
        if "attachment" in self._terms:
            agreement["attachment"] = rest * tf.gather(self._neighbour_mean(whole), self._ids)
        return tf.add_n(
            [
                self._high[row] + (self._low[row] - self._high[row]) * agreement[term]
                for row, term in enumerate(self._terms)
            ]
        )

    def _products(self, factors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Return products of `factors` [B x H x W, C] over each of the S superpixels, [S, C].

        The second result, [B x H x W, C], is for each pixel the product over the other pixels of
        its superpixel.
        """
        logs = tf.log(factors + _EPSILON)
        sums = self._pixels.sum(logs)
        return tf.exp(sums), tf.exp(tf.gather(sums, self._ids) - logs)

    def _neighbour_mean(self, values: tf.Tensor) -> tf.Tensor:
        """Return for each superpixel the mean of `values` [S, C] over those that touch it."""
        total = self._pairs.sum(tf.gather(values, self._others) * self._apart)
        return total / tf.maximum(self._pairs.sum(self._apart), 1.0)


def _weights(terms: int, classes: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Get the weights `low` [terms, classes] and `high` [terms], under the original's names."""
    prefix, shape = ("superpixel", [classes]) if terms == 1 else ("complex_rel", [terms, classes])
    low = tf.get_variable(f"{prefix}_low_weights", shape, initializer=tf.ones_initializer())
    high = tf.get_variable(f"{prefix}_high_weight", [terms], initializer=tf.ones_initializer())
    return tf.reshape(low, [terms, classes]), tf.convert_to_tensor(high)


def _touching(ids: tf.Tensor, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the ordered pairs of adjacent superpixels, as two vectors of first and second ids.

    `ids` [B, H, W] are int64 below `count`. Each pair occurs once, and each id is also paired with
    itself.
    """
    edges = [(ids[:, 1:], ids[:, :-1]), (ids[:, :, 1:], ids[:, :, :-1])]
    pairs = [a * count + b for edge in edges for a, b in (edge, edge[::-1])]
    keys = [tf.range(count) * (count + 1), *(tf.reshape(pair, [-1]) for pair in pairs)]
    distinct, _ = tf.unique(tf.concat(keys, 0), tf.int64)
    owners = distinct // count
    return owners, distinct - owners * count
