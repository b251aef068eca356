"""Attention that only moves forward through the memory (Raffel et al., 2017)."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit.tf1_shim.contrib.seq2seq.attention import (
    _BaseAttentionMechanism,
    _luong_score,
    additive_score,
    projection,
)

PROVIDES = [
    "BahdanauMonotonicAttention",
    "LuongMonotonicAttention",
    "_BaseMonotonicAttentionMechanism",
    "_monotonic_probability_fn",
    "monotonic_attention",
    "safe_cumprod",
]

_SMALLEST_DIVISOR = 1e-10


def safe_cumprod(x: Any, *args: Any, **kwargs: Any) -> tf.Tensor:
    """Return `tf.cumprod` of values in [0, 1], by logarithms, which keeps its gradient finite."""
    with tf.name_scope(None, "SafeCumprod"):
        x = tf.convert_to_tensor(x)
        positive = tf.clip_by_value(x, np.finfo(x.dtype.as_numpy_dtype).tiny, 1)
        return tf.exp(tf.cumsum(tf.log(positive), *args, **kwargs))


def monotonic_attention(p_choose_i: Any, previous_attention: Any, mode: str) -> tf.Tensor:
    """Return the chance [B, T] that a reader stops at each position.

    It starts at a position drawn from `previous_attention` [B, T], moves right, and stops at each
    with the chance `p_choose_i` [B, T]. The mode "recursive" is exact, "parallel" is a faster
    closed form, and "hard" is for inputs that hold only zeros and ones.
    """
    stop, start = tf.convert_to_tensor(p_choose_i), tf.convert_to_tensor(previous_attention)
    if mode == "hard":
        stop *= tf.cumsum(start, 1)
        return stop * tf.cumprod(1 - stop, 1, exclusive=True)
    if mode == "parallel":
        passed = safe_cumprod(1 - stop, 1, exclusive=True)
        return stop * passed * tf.cumsum(start / tf.clip_by_value(passed, _SMALLEST_DIVISOR, 1), 1)
    if mode != "recursive":
        raise ValueError(f"mode is {mode!r}. Choose 'recursive', 'parallel' or 'hard'.")

    def reach(reached_last: tf.Tensor, column: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        stopped_last, started_here = column
        chance = reached_last * (1 - stopped_last) + started_here
        return tf.ensure_shape(chance, reached_last.shape)

    columns = (tf.transpose(tf.pad(stop[:, :-1], [[0, 0], [1, 0]])), tf.transpose(start))
    return stop * tf.transpose(tf.scan(reach, columns, tf.zeros_like(stop[:, 0])))


def _monotonic_probability_fn(
    score: tf.Tensor,
    previous_alignments: tf.Tensor,
    sigmoid_noise: float,
    mode: str,
    seed: int | None = None,
) -> tf.Tensor:
    """Return alignments [B, T]. `sigmoid_noise` is the deviation of noise added to the scores."""
    if sigmoid_noise > 0:
        score += sigmoid_noise * tf.random_normal(tf.shape(score), dtype=score.dtype, seed=seed)
    stop = tf.cast(score > 0, score.dtype) if mode == "hard" else tf.sigmoid(score)
    return monotonic_attention(stop, previous_alignments, mode)


def _score_bias(start: Any, dtype: tf.DType) -> tf.Variable:
    return tf.get_variable("attention_score_bias", dtype=dtype, initializer=start)


class _BaseMonotonicAttentionMechanism(_BaseAttentionMechanism):
    """A mechanism that starts at the memory's first position."""

    def initial_alignments(self, batch_size: Any, dtype: tf.DType) -> tf.Tensor:
        return tf.one_hot(tf.zeros([batch_size], tf.int32), self._alignments_size, dtype=dtype)


class BahdanauMonotonicAttention(_BaseMonotonicAttentionMechanism):
    """Monotonic attention with additive scores, plus a learned bias."""

    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: Any = None,
        normalize: bool = False,
        score_mask_value: Any = None,
        sigmoid_noise: float = 0.0,
        sigmoid_noise_seed: int | None = None,
        score_bias_init: Any = 0.0,
        mode: str = "parallel",
        dtype: tf.DType | None = None,
        name: str = "BahdanauMonotonicAttention",
    ) -> None:
        options: dict[str, Any]
        options = {"sigmoid_noise": sigmoid_noise, "mode": mode, "seed": sigmoid_noise_seed}
        super().__init__(
            projection(num_units, "query_layer", dtype),
            memory,
            partial(_monotonic_probability_fn, **options),
            memory_sequence_length,
            projection(num_units, "memory_layer", dtype),
            score_mask_value=score_mask_value,
            name=name,
        )
        self._num_units, self._normalize, self._name = num_units, normalize, name
        self._score_bias_init = score_bias_init

    def __call__(self, query: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        with tf.variable_scope(None, "bahdanau_monotonic_attention"):
            score = additive_score(self, query) + _score_bias(self._score_bias_init, query.dtype)
        alignments = self._probability_fn(score, state)
        return alignments, alignments


class LuongMonotonicAttention(_BaseMonotonicAttentionMechanism):
    """Monotonic attention with multiplicative scores, plus a learned bias."""

    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: Any = None,
        scale: bool = False,
        score_mask_value: Any = None,
        sigmoid_noise: float = 0.0,
        sigmoid_noise_seed: int | None = None,
        score_bias_init: Any = 0.0,
        mode: str = "parallel",
        dtype: tf.DType | None = None,
        name: str = "LuongMonotonicAttention",
    ) -> None:
        options: dict[str, Any]
        options = {"sigmoid_noise": sigmoid_noise, "mode": mode, "seed": sigmoid_noise_seed}
        super().__init__(
            None,
            memory,
            partial(_monotonic_probability_fn, **options),
            memory_sequence_length,
            projection(num_units, "memory_layer", dtype),
            score_mask_value=score_mask_value,
            name=name,
        )
        self._num_units, self._scale, self._name = num_units, scale, name
        self._score_bias_init = score_bias_init

    def __call__(self, query: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        with tf.variable_scope(None, "luong_monotonic_attention"):
            score = _luong_score(query, self._keys, bool(self._scale))
            score += _score_bias(self._score_bias_init, query.dtype)
        alignments = self._probability_fn(score, state)
        return alignments, alignments
