"""Seeded random numbers from plain arithmetic, which ONNX and TFLite have and compute alike.

Neither has TensorFlow's stateless generators, so a model that draws noise in inference, as a GAN's
generator does, could not be exported with those. Each number here is a polynomial of its index
modulo a prime, whose coefficients come from the seed.
"""

import math
from collections.abc import Callable

import tensorflow.compat.v1 as tf

from graphkit.graphdef.nodes import Node

_PRIME = 2**31 - 1  # so that a product of two residues fits in an int64
_MULTIPLIERS = (1_583_458_089, 784_588_716, 1_343_714_438)
_LEVELS = 2**23  # a float32 holds each of these exactly
_TRUNCATION_TRIES = 6  # all of them lie beyond two deviations once in 10^8 draws


def _residues(key: int, position: tf.Tensor, shape: tf.Tensor, stream: int) -> tf.Tensor:
    """Return int64 numbers below `_PRIME` in `shape`, for an op's `key` and a batch's `position`.

    Each `stream` gives other numbers.
    """
    salt = (
        position % _PRIME * _MULTIPLIERS[0] + (key + stream * _MULTIPLIERS[1]) % _PRIME
    ) % _PRIME
    value = tf.cast(tf.range(tf.reduce_prod(tf.cast(shape, tf.int32))), tf.int64)
    for multiplier in _MULTIPLIERS:
        salt = (salt * salt % _PRIME * multiplier + 1) % _PRIME
        value = (value * multiplier + salt) % _PRIME
        value = (value * value % _PRIME * (value + 1) + value) % _PRIME
    return tf.reshape(value, shape)


def _uniform(key: int, position: tf.Tensor, shape: tf.Tensor, stream: int = 0) -> tf.Tensor:
    """Return float32 numbers in [0, 1). The arguments are those of `_residues`."""
    return tf.cast(_residues(key, position, shape, stream) % _LEVELS, tf.float32) / _LEVELS


def _normal(key: int, position: tf.Tensor, shape: tf.Tensor, stream: int = 0) -> tf.Tensor:
    """Return float32 standard normal numbers, by the Box-Muller transform."""
    radius = tf.sqrt(-2 * tf.log(1 - _uniform(key, position, shape, 2 * stream)))
    return radius * tf.cos(2 * math.pi * _uniform(key, position, shape, 2 * stream + 1))


def _truncated_normal(key: int, position: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    """Return float32 standard normal numbers, drawn again where they lie beyond 2."""
    value = _normal(key, position, shape)
    for stream in range(1, _TRUNCATION_TRIES):
        value = tf.where_v2(tf.abs(value) > 2, _normal(key, position, shape, stream), value)
    return tf.clip_by_value(value, -2, 2)


def _in_its_type(draw: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    return lambda node, *arguments: tf.cast(draw(*arguments), node.attribute("dtype").type)


def _integers(
    node: Node, key: int, position: tf.Tensor, shape: tf.Tensor, low: tf.Tensor, high: tf.Tensor
) -> tf.Tensor:
    wide = _residues(key, position, shape, 0) * _PRIME + _residues(key, position, shape, 1)
    return low + tf.cast(wide % tf.cast(high - low, tf.int64), low.dtype)


#: Replacements for random ops. Each takes the node, an integer key for it, the int64 position of
#: the batch, and the op's inputs.
PORTABLE_RANDOM_OPS: dict[str, Callable[..., tf.Tensor]] = {
    "RandomUniform": _in_its_type(_uniform),
    "RandomStandardNormal": _in_its_type(_normal),
    "TruncatedNormal": _in_its_type(_truncated_normal),
    "RandomUniformInt": _integers,
}
