"""The cell that attends to a memory after each step of another cell."""

from collections import namedtuple
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.src.layers.rnn.legacy_cell_wrappers import assert_like_rnncell
from tf_keras.src.layers.rnn.legacy_cells import RNNCell, _zero_state_tensors

from graphkit.tf1_shim.contrib.seq2seq._common import axis_size
from graphkit.tf1_shim.contrib.seq2seq.attention import AttentionMechanism, projection

PROVIDES = ["AttentionWrapper", "AttentionWrapperState", "_compute_attention"]

_BATCHES_DIFFER = (
    "An AttentionWrapper's memory and its cell have different batch sizes. For beam search, apply "
    "tile_batch to the memory, its lengths and the first state, and give zero_state the batch size "
    "times the beam width."
)


class AttentionWrapperState(
    namedtuple(
        "AttentionWrapperState",
        ["cell_state", "attention", "time", "alignments", "alignment_history", "attention_state"],
    )
):
    """With a list of mechanisms, each of the last three fields is a tuple with an item for each."""

    def clone(self, **kwargs: Any) -> "AttentionWrapperState":
        """Return a copy with some fields replaced, by values of the same structure and shapes."""
        return tf.nest.map_structure(_with_shape_of, self, self._replace(**kwargs))


def _with_shape_of(old: Any, new: Any) -> Any:
    if new is old or not (isinstance(old, tf.Tensor) and isinstance(new, tf.Tensor)):
        return new
    if not old.shape.is_compatible_with(new.shape):
        raise ValueError(
            f"clone got a tensor of shape {new.shape} for one of shape {old.shape}. "
            "Give the encoder's state the sizes of the decoder's cell, and the same batch size."
        )
    if old.shape.is_fully_defined():
        return tf.ensure_shape(new, old.shape)
    same = tf.assert_equal(tf.shape(old), tf.shape(new), message="clone must keep the shapes.")
    with tf.control_dependencies([same]):
        return tf.identity(new)


def _compute_attention(
    attention_mechanism: Any, cell_output: tf.Tensor, attention_state: Any, attention_layer: Any
) -> tuple[tf.Tensor, tf.Tensor, Any]:
    """Return (attention [B, size], alignments [B, T], the mechanism's next state).

    The attention is the weighted sum of the memory, or `attention_layer` applied to the cell's
    output and that sum.
    """
    alignments, state = attention_mechanism(cell_output, state=attention_state)
    attention = tf.squeeze(tf.matmul(alignments[:, None], attention_mechanism.values), 1)
    if attention_layer is not None:
        attention = attention_layer(tf.concat([cell_output, attention], 1))
    return attention, alignments, state


def _one_each(given: Any, name: str, count: int) -> tuple[Any, ...]:
    """Return the argument `name` as a tuple with an item for each of `count` mechanisms."""
    items = tuple(given) if isinstance(given, list | tuple) else (given,)
    if len(items) != count:
        raise ValueError(f"{name} has {len(items)} items. Give one for each of {count} mechanisms.")
    return items


def _depth(mechanism: Any) -> int:
    return tf.dimension_value(mechanism.values.shape[-1])


def _concatenate(inputs: tf.Tensor, attention: tf.Tensor) -> tf.Tensor:
    return tf.concat([inputs, attention], -1)


class AttentionWrapper(RNNCell):
    """Runs `cell` on `cell_input_fn(inputs, last attention)`, and attends with its output as query.

    The attentions of several mechanisms are concatenated. The output is that, or the cell's own
    without `output_attention`. `alignment_history` keeps each step's alignments in a TensorArray.
    `attention_fn` replaces `_compute_attention`.
    """

    def __init__(
        self,
        cell: Any,
        attention_mechanism: Any,
        attention_layer_size: Any = None,
        alignment_history: bool = False,
        cell_input_fn: Callable[[Any, tf.Tensor], Any] | None = None,
        output_attention: bool = True,
        initial_cell_state: Any = None,
        name: str | None = None,
        attention_layer: Any = None,
        attention_fn: Callable[..., Any] | None = None,
        dtype: tf.DType | None = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        assert_like_rnncell("cell", cell)
        self._is_multi = isinstance(attention_mechanism, list | tuple)
        mechanisms = attention_mechanism if self._is_multi else (attention_mechanism,)
        for mechanism in mechanisms:
            if not isinstance(mechanism, AttentionMechanism):
                raise TypeError(f"{mechanism!r} must derive from AttentionMechanism, and does not.")
        self._cell, self._attention_mechanisms = cell, mechanisms
        self._cell_input_fn = cell_input_fn or _concatenate
        self._attention_fn = attention_fn or _compute_attention
        self._output_attention, self._alignment_history = output_attention, alignment_history
        self._attention_layers, self._attention_layer_size = _layers_and_size(
            cell, mechanisms, attention_layer_size, attention_layer
        )
        self._initial_cell_state = None
        if initial_cell_state is not None:
            with tf.name_scope(name, "AttentionWrapperInit"):
                rows = axis_size(tf.nest.flatten(initial_cell_state)[-1], 0)
                self._initial_cell_state = self._after_batch_check(initial_cell_state, rows)

    def _batch_size_checks(self, batch_size: Any, error_message: str) -> list[tf.Operation]:
        return [
            tf.assert_equal(batch_size, mechanism.batch_size, message=error_message)
            for mechanism in self._attention_mechanisms
        ]

    def _after_batch_check(self, tensors: Any, batch_size: Any) -> Any:
        with tf.control_dependencies(self._batch_size_checks(batch_size, _BATCHES_DIFFER)):
            return tf.nest.map_structure(tf.identity, tensors)

    def _item_or_tuple(self, seq: Iterable[Any]) -> Any:
        """Return one value per mechanism in the form in which the mechanisms were given."""
        return tuple(seq) if self._is_multi else next(iter(seq))

    @property
    def output_size(self) -> Any:
        return self._attention_layer_size if self._output_attention else self._cell.output_size

    @property
    def state_size(self) -> AttentionWrapperState:
        mechanisms = self._attention_mechanisms
        lengths = [mechanism.alignments_size for mechanism in mechanisms]
        return AttentionWrapperState(
            self._cell.state_size,
            self._attention_layer_size,
            tf.TensorShape([]),
            self._item_or_tuple(lengths),
            self._item_or_tuple(lengths if self._alignment_history else [()] * len(lengths)),
            self._item_or_tuple(mechanism.state_size for mechanism in mechanisms),
        )

    def zero_state(self, batch_size: Any, dtype: tf.DType) -> AttentionWrapperState:
        def history(first: tf.Tensor) -> Any:
            if not self._alignment_history:
                return ()
            return tf.TensorArray(dtype, 0, dynamic_size=True, element_shape=first.shape)

        with tf.name_scope(f"{type(self).__name__}ZeroState"):
            if self._initial_cell_state is not None:
                cell_state = self._initial_cell_state
            elif hasattr(self._cell, "get_initial_state"):
                cell_state = self._cell.get_initial_state(batch_size=batch_size, dtype=dtype)
            else:
                cell_state = self._cell.zero_state(batch_size, dtype)
            mechanisms = self._attention_mechanisms
            alignments = [each.initial_alignments(batch_size, dtype) for each in mechanisms]
            return AttentionWrapperState(
                self._after_batch_check(cell_state, batch_size),
                _zero_state_tensors(self._attention_layer_size, batch_size, dtype),
                tf.constant(0),
                self._item_or_tuple(alignments),
                self._item_or_tuple(map(history, alignments)),
                self._item_or_tuple(each.initial_state(batch_size, dtype) for each in mechanisms),
            )

    # Keras would run AutoGraph over this and all that it calls, which 1.15 did not.
    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Any, state: Any) -> tuple[tf.Tensor, AttentionWrapperState]:
        if not isinstance(state, AttentionWrapperState):
            raise TypeError(
                f"An AttentionWrapper got a {type(state).__name__} as its state. Start it from "
                "wrapper.zero_state(batch_size, dtype).clone(cell_state=...)."
            )
        cell_inputs = self._cell_input_fn(inputs, state.attention)
        output, cell_state = self._cell(cell_inputs, state.cell_state)
        output = self._after_batch_check(output, axis_size(output, 0))

        mechanisms = self._attention_mechanisms
        layers = self._attention_layers or [None] * len(mechanisms)
        states = state.attention_state if self._is_multi else [state.attention_state]
        results = [
            self._attention_fn(mechanism, output, previous, layer)
            for mechanism, previous, layer in zip(mechanisms, states, layers, strict=True)
        ]
        attentions, alignments, states = zip(*results, strict=True)
        histories = [()] * len(mechanisms)
        if self._alignment_history:
            arrays = state.alignment_history if self._is_multi else [state.alignment_history]
            pairs = zip(arrays, alignments, strict=True)
            histories = [array.write(state.time, latest) for array, latest in pairs]

        attention = tf.concat(attentions, 1)
        per_mechanism = map(self._item_or_tuple, (alignments, histories, states))
        state = AttentionWrapperState(cell_state, attention, state.time + 1, *per_mechanism)
        return attention if self._output_attention else output, state


def _layers_and_size(
    cell: Any, mechanisms: Sequence[Any], sizes: Any, layers: Any
) -> tuple[tuple[Any, ...] | None, int]:
    """Return (each mechanism's attention layer, or None; the size of all attentions together)."""
    if sizes is None and layers is None:
        return None, sum(map(_depth, mechanisms))
    if layers is None:
        sizes = _one_each(sizes, "attention_layer_size", len(mechanisms))
        pairs = zip(sizes, mechanisms, strict=True)
        made = tuple(projection(size, "attention_layer", each.dtype) for size, each in pairs)
        return made, sum(sizes)
    if sizes is not None:
        raise ValueError("Got both attention_layer_size and attention_layer. Pass only one.")
    layers = _one_each(layers, "attention_layer", len(mechanisms))
    shapes = [
        layer.compute_output_shape([None, cell.output_size + _depth(mechanism)])
        for layer, mechanism in zip(layers, mechanisms, strict=True)
    ]
    return layers, sum(tf.dimension_value(shape[-1]) for shape in shapes)
