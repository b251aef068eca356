"""Luong's and Bahdanau's attention over a memory of shape [B, T, depth].

Some private functions took other arguments before TensorFlow 1.14, and most programs that import
them are that old. They accept both forms.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tf_keras.src.layers.rnn.legacy_cells import _zero_state_tensors
from tf_keras.src.legacy_tf_layers.core import Dense

from graphkit.tf1_shim.contrib.seq2seq._common import axis_size, check_layer

PROVIDES = [
    "AttentionMechanism",
    "BahdanauAttention",
    "LuongAttention",
    "_BaseAttentionMechanism",
    "_bahdanau_score",
    "_luong_score",
    "_maybe_mask_score",
    "_prepare_memory",
    "hardmax",
]


def hardmax(logits: Any, name: str | None = None) -> tf.Tensor:
    """Return 1 at the first maximum along the last axis, and 0 elsewhere."""
    with tf.name_scope(name, "Hardmax"):
        logits = tf.convert_to_tensor(logits)
        return tf.one_hot(tf.argmax(logits, -1), axis_size(logits, -1), dtype=logits.dtype)


def projection(units: int, name: str, dtype: tf.DType | None) -> Dense:
    """Return a dense layer without a bias. It makes its kernel in the scope of its first call."""
    return Dense(units, use_bias=False, name=name, dtype=dtype or tf.float32)


def _valid_positions(padded: tf.Tensor, lengths: Any, mask: Any) -> Any:
    """Return [B, T] booleans for `padded` [B, T, ...], or None if neither argument is given."""
    if lengths is None:
        return mask
    if mask is not None:
        raise ValueError("Got both memory_sequence_length and memory_mask. Pass only one of them.")
    return tf.sequence_mask(lengths, tf.shape(padded)[1])


def _prepare_memory(
    memory: Any,
    memory_sequence_length: Any = None,
    memory_mask: Any = None,
    check_inner_dims_defined: bool = True,
) -> Any:
    """Return `memory`, a nest of [B, T, ...], with zeros in its padding."""
    if isinstance(memory_mask, bool):  # the older form has no mask
        memory_mask, check_inner_dims_defined = None, memory_mask

    def prepare(part: Any) -> tf.Tensor:
        part = tf.convert_to_tensor(part, name="memory")
        if check_inner_dims_defined and not part.shape[2:].is_fully_defined():
            raise ValueError(
                f"The attention's memory has the shape {part.shape}, but only its batch and time "
                "axes may be unknown. Declare the others with set_shape."
            )
        valid = _valid_positions(part, memory_sequence_length, memory_mask)
        if valid is None:
            return part
        for _ in range(part.shape.ndims - 2):
            valid = tf.expand_dims(valid, -1)
        return part * tf.cast(valid, part.dtype)

    return tf.nest.map_structure(prepare, memory)


def _maybe_mask_score(
    score: tf.Tensor,
    memory_sequence_length: Any = None,
    memory_mask: Any = None,
    score_mask_value: Any = None,
) -> tf.Tensor:
    """Return `score` [B, T] with `score_mask_value` in the memory's padding."""
    if score_mask_value is None:  # the older form has no mask
        memory_mask, score_mask_value = None, memory_mask
    checks = []
    if memory_sequence_length is not None:
        message = "Attention needs something to attend to, but a memory_sequence_length is 0."
        checks.append(tf.assert_positive(memory_sequence_length, message=message))
    with tf.control_dependencies(checks):
        valid = _valid_positions(score, memory_sequence_length, memory_mask)
    if valid is None:
        return score
    return tf.where(valid, score, tf.ones_like(score) * score_mask_value)


def _luong_score(query: tf.Tensor, keys: tf.Tensor, scale: Any) -> tf.Tensor:
    """Return the dot products [B, T] of `query` [B, units] with `keys` [B, T, units].

    `scale` is a factor or None. In the older form, it says whether to make a variable for that.
    """
    if not query.shape[-1:].is_compatible_with(keys.shape[-1:]):
        raise ValueError(
            f"Luong attention got a query of shape {query.shape} and keys of shape {keys.shape}. "
            f"Set num_units to the size of the cell's output, {query.shape[-1]}."
        )
    if isinstance(scale, bool):
        scale = _scalar_variable("attention_g", 1.0, query.dtype) if scale else None
    products = tf.squeeze(tf.matmul(query[:, None], keys, transpose_b=True), 1)
    return products if scale is None else products * scale


def _bahdanau_score(
    processed_query: tf.Tensor,
    keys: tf.Tensor,
    attention_v: Any = None,
    attention_g: Any = None,
    attention_b: Any = None,
    *,
    normalize: bool | None = None,
) -> tf.Tensor:
    """Return v . tanh(key + query), [B, T], for a query [B, units] and `keys` [B, T, units].

    With `attention_g` and `attention_b`, v is scaled to the length g, and b is added to the sum. In
    the older form, the third argument is `normalize`, and the variables are made here.
    """
    if isinstance(attention_v, bool) or normalize is not None:
        attention_v, attention_g, attention_b = _bahdanau_variables(
            axis_size(keys, 2), processed_query.dtype, normalize or attention_v
        )
    hidden = keys + tf.expand_dims(processed_query, 1)
    if attention_g is not None and attention_b is not None:
        hidden += attention_b
        attention_v = attention_g * attention_v * tf.rsqrt(tf.reduce_sum(tf.square(attention_v)))
    return tf.reduce_sum(tf.tanh(hidden) * attention_v, 2)


def _bahdanau_variables(units: int, dtype: tf.DType, normalize: Any) -> tuple[Any, Any, Any]:
    """Return (v, g, b) from the current variable scope. The last two are None if not needed."""
    direction = tf.get_variable("attention_v", [units], dtype)
    if not normalize:
        return direction, None, None
    length = _scalar_variable("attention_g", int(units) ** -0.5, dtype)
    return direction, length, tf.get_variable("attention_b", [units], dtype, tf.zeros_initializer())


def _scalar_variable(name: str, start: float, dtype: tf.DType) -> tf.Variable:
    return tf.get_variable(name, [], dtype, tf.constant_initializer(start))


def additive_score(mechanism: Any, query: tf.Tensor) -> tf.Tensor:
    """Return a Bahdanau mechanism's scores [B, T], with variables from the current scope."""
    projected = mechanism.query_layer(query) if mechanism.query_layer else query
    weights = _bahdanau_variables(mechanism._num_units, query.dtype, mechanism._normalize)
    return _bahdanau_score(projected, mechanism._keys, *weights)


class AttentionMechanism:
    """Called with (query [B, size], state), it returns (alignments [B, T], next state)."""

    @property
    def alignments_size(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define alignments_size.")

    @property
    def state_size(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define state_size.")


class _BaseAttentionMechanism(AttentionMechanism):
    """Holds the values (the memory without its padding), and the keys that are made from them.

    `probability_fn(scores, state)` makes alignments from scores whose padding is already masked.
    `custom_key_value_fn(keys, values)` returns replacements for both.
    """

    def __init__(
        self,
        query_layer: Any,
        memory: Any,
        probability_fn: Callable[[tf.Tensor, Any], tf.Tensor],
        memory_sequence_length: Any = None,
        memory_layer: Any = None,
        check_inner_dims_defined: bool = True,
        score_mask_value: Any = None,
        custom_key_value_fn: Callable[[Any, Any], tuple[Any, Any]] | None = None,
        name: str | None = None,
    ) -> None:
        check_layer(query_layer, "query_layer")
        check_layer(memory_layer, "memory_layer")
        if not callable(probability_fn):
            raise TypeError(f"probability_fn is {probability_fn!r}. Pass a function.")
        self._query_layer, self._memory_layer = query_layer, memory_layer
        self.dtype = (memory_layer or tf.nest.flatten(memory)[0]).dtype
        padding = -np.inf if score_mask_value is None else score_mask_value

        def masked_probabilities(score: tf.Tensor, prev: Any) -> tf.Tensor:
            masked = _maybe_mask_score(score, memory_sequence_length, None, padding)
            return probability_fn(masked, prev)

        self._probability_fn = masked_probabilities
        with tf.name_scope(name, "BaseAttentionMechanismInit"):
            values = _prepare_memory(memory, memory_sequence_length, None, check_inner_dims_defined)
            self._values = values
            self._keys = self.memory_layer(values) if self.memory_layer else values
            if custom_key_value_fn is not None:
                self._keys, self._values = custom_key_value_fn(self._keys, values)
            self._batch_size = axis_size(self._keys, 0)
            self._alignments_size = axis_size(self._keys, 1)

    query_layer = property(lambda self: self._query_layer)
    memory_layer = property(lambda self: self._memory_layer)
    keys = property(lambda self: self._keys)
    values = property(lambda self: self._values)
    batch_size = property(lambda self: self._batch_size)
    alignments_size = property(lambda self: self._alignments_size)
    state_size = property(lambda self: self._alignments_size)

    def initial_alignments(self, batch_size: Any, dtype: tf.DType) -> tf.Tensor:
        return _zero_state_tensors(self._alignments_size, batch_size, dtype)

    def initial_state(self, batch_size: Any, dtype: tf.DType) -> Any:
        return self.initial_alignments(batch_size, dtype)


class LuongAttention(_BaseAttentionMechanism):
    """Multiplicative attention. `probability_fn(scores)` is softmax by default."""

    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: Any = None,
        scale: bool = False,
        probability_fn: Callable[[tf.Tensor], tf.Tensor] | None = None,
        score_mask_value: Any = None,
        dtype: tf.DType | None = None,
        custom_key_value_fn: Callable[[Any, Any], tuple[Any, Any]] | None = None,
        name: str = "LuongAttention",
    ) -> None:
        super().__init__(
            None,
            memory,
            lambda score, _state: (probability_fn or tf.nn.softmax)(score),
            memory_sequence_length,
            projection(num_units, "memory_layer", dtype),
            score_mask_value=score_mask_value,
            custom_key_value_fn=custom_key_value_fn,
            name=name,
        )
        self._num_units, self._scale, self._name = num_units, scale, name

    def __call__(self, query: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        with tf.variable_scope(None, "luong_attention"):
            score = _luong_score(query, self._keys, bool(self._scale))
        alignments = self._probability_fn(score, state)
        return alignments, alignments


class BahdanauAttention(_BaseAttentionMechanism):
    """Additive attention. `probability_fn(scores)` is softmax by default."""

    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: Any = None,
        normalize: bool = False,
        probability_fn: Callable[[tf.Tensor], tf.Tensor] | None = None,
        score_mask_value: Any = None,
        dtype: tf.DType | None = None,
        custom_key_value_fn: Callable[[Any, Any], tuple[Any, Any]] | None = None,
        name: str = "BahdanauAttention",
    ) -> None:
        super().__init__(
            projection(num_units, "query_layer", dtype),
            memory,
            lambda score, _state: (probability_fn or tf.nn.softmax)(score),
            memory_sequence_length,
            projection(num_units, "memory_layer", dtype),
            score_mask_value=score_mask_value,
            custom_key_value_fn=custom_key_value_fn,
            name=name,
        )
        self._num_units, self._normalize, self._name = num_units, normalize, name

    def __call__(self, query: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
        with tf.variable_scope(None, "bahdanau_attention"):
            score = additive_score(self, query)
        alignments = self._probability_fn(score, state)
        return alignments, alignments
