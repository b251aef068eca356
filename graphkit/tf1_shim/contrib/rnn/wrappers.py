"""Cells that wrap another cell, and the dense layer that old cells are built from.

Inputs and outputs are [B, size] unless a docstring says otherwise. Attributes such as `_cell` have
the names they had in 1.15, because programs and their subclasses read them.
"""

from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.src.layers.rnn.legacy_cell_wrappers import assert_like_rnncell
from tf_keras.src.layers.rnn.legacy_cells import RNNCell

Activation = Callable[[tf.Tensor], tf.Tensor]
Step = tuple[Any, Any]  # a cell's output, and its next state


def width(tensor: tf.Tensor) -> int:
    """Return the size of a [B, size] tensor's second axis, which must be known."""
    shape = tensor.shape
    if shape.rank != 2 or shape.as_list()[1] is None:
        raise ValueError(f"Expected a [batch, size] tensor of known size, but got shape {shape}.")
    return shape.as_list()[1]


class _Linear:
    """A dense layer on a tensor, or on several side by side.

    It makes the variables `kernel` and `bias` in the current scope, and keeps them for each call.
    """

    def __init__(
        self,
        args: Any,
        output_size: int,
        build_bias: bool,
        bias_initializer: Any = None,
        kernel_initializer: Any = None,
    ) -> None:
        parts = [] if args is None else tf.nest.flatten(args)
        if not parts:
            raise ValueError(f"`args` must be a tensor or a list of tensors, but is {args!r}.")
        dtype, rows = parts[0].dtype, sum(map(width, parts))
        self._weights = tf.get_variable("kernel", [rows, output_size], dtype, kernel_initializer)
        self._biases = None
        if build_bias:
            if bias_initializer is None:
                bias_initializer = tf.zeros_initializer()
            with tf.variable_scope(tf.get_variable_scope(), auxiliary_name_scope=False) as scope:
                scope.set_partitioner(None)  # checkpoints hold the bias in one piece
                self._biases = tf.get_variable("bias", [output_size], dtype, bias_initializer)

    def __call__(self, args: Any) -> tf.Tensor:
        product = tf.matmul(tf.concat(tf.nest.flatten(args), 1), self._weights)
        return product if self._biases is None else tf.nn.bias_add(product, self._biases)


def _linear(
    args: Any,
    output_size: int,
    bias: bool,
    bias_initializer: Any = None,
    kernel_initializer: Any = None,
) -> tf.Tensor:
    """Make a `_Linear` in the current variable scope, and apply it to `args`."""
    return _Linear(args, output_size, bias, bias_initializer, kernel_initializer)(args)


class Wrapper(RNNCell):
    """A cell with the state and the output size of the one that it wraps."""

    def __init__(self, cell: Any, reuse: Any = None) -> None:
        super().__init__(_reuse=reuse)
        assert_like_rnncell("cell", cell)
        self._cell = cell

    @property
    def state_size(self) -> Any:
        return self._cell.state_size

    @property
    def output_size(self) -> Any:
        return self._cell.output_size

    def zero_state(self, batch_size: Any, dtype: tf.DType) -> Any:
        return self._cell.zero_state(batch_size, dtype)


class EmbeddingWrapper(Wrapper):
    """Looks up integer inputs [B] or [B, 1] in the variable `embedding`, and then runs `cell`."""

    def __init__(
        self,
        cell: Any,
        embedding_classes: int,
        embedding_size: int,
        initializer: Any = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(cell, reuse)
        if embedding_classes < 1 or embedding_size < 1:
            raise ValueError(
                f"An embedding needs a positive shape, not {embedding_classes} x {embedding_size}."
            )
        self._embedding_classes, self._embedding_size = embedding_classes, embedding_size
        self._initializer = initializer

    def call(self, inputs: tf.Tensor, state: Any) -> Step:
        unit_variance = tf.random_uniform_initializer(-(3**0.5), 3**0.5)
        with tf.device("/cpu:0"):
            table = tf.get_variable(
                "embedding",
                [self._embedding_classes, self._embedding_size],
                tf.nest.flatten(state)[0].dtype,
                self._initializer or tf.get_variable_scope().initializer or unit_variance,
            )
            vectors = tf.nn.embedding_lookup(table, tf.reshape(inputs, [-1]))
        return self._cell(vectors, state)


class _Projection(Wrapper):
    """A wrapper with one dense layer of `size` outputs, which is made on first use."""

    def __init__(self, cell: Any, size: int, activation: Activation | None, reuse: Any) -> None:
        super().__init__(cell, reuse)
        if size < 1:
            raise ValueError(f"A projection needs at least one output, not {size}.")
        self._size, self._activation = size, activation
        self._linear: _Linear | None = None

    def _project(self, values: tf.Tensor) -> tf.Tensor:
        self._linear = self._linear or _Linear(values, self._size, True)
        values = self._linear(values)
        return self._activation(values) if self._activation else values


class InputProjectionWrapper(_Projection):
    """Puts a dense layer of `num_proj` outputs before `cell`. `input_size` never had an effect."""

    def __init__(
        self,
        cell: Any,
        num_proj: int,
        activation: Activation | None = None,
        input_size: int | None = None,
        reuse: Any = None,
    ) -> None:
        super().__init__(cell, num_proj, activation, reuse)

    def call(self, inputs: tf.Tensor, state: Any) -> Step:
        return self._cell(self._project(inputs), state)


class OutputProjectionWrapper(_Projection):
    """Puts a dense layer of `output_size` outputs after `cell`."""

    def __init__(
        self, cell: Any, output_size: int, activation: Activation | None = None, reuse: Any = None
    ) -> None:
        super().__init__(cell, output_size, activation, reuse)

    @property
    def output_size(self) -> int:
        return self._size

    def call(self, inputs: tf.Tensor, state: Any) -> Step:
        output, state = self._cell(inputs, state)
        return self._project(output), state


class HighwayWrapper(Wrapper):
    """Mixes `cell`'s input into its output through learnt gates (Srivastava et al., 2015).

    The gates' variables are in the caller's scope: this wrapper opens none.
    """

    def __init__(
        self, cell: Any, couple_carry_transform_gates: bool = True, carry_bias_init: float = 1.0
    ) -> None:
        super().__init__(cell)
        self._is_coupled, self._carry_bias = couple_carry_transform_gates, carry_bias_init

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> Step:
        outputs, state = self._cell(inputs, state, scope=scope)
        return tf.nest.map_structure(self._mix, inputs, outputs), state

    def _mix(self, given: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
        given.shape.assert_is_compatible_with(output.shape)
        size = width(given)

        def gate(name: str, start: float) -> tf.Tensor:
            kernel = tf.get_variable(f"{name}_w", [size, size])
            bias = tf.get_variable(f"{name}_b", [size], initializer=tf.constant_initializer(start))
            return tf.sigmoid(tf.matmul(given, kernel) + bias)

        carried = gate("carry", self._carry_bias)
        passed = 1 - carried if self._is_coupled else gate("transform", -self._carry_bias)
        return carried * given + passed * output


class AttentionCellWrapper(RNNCell):
    """Lets `cell` attend to its own last `attn_length` outputs.

    The state is (the cell's state, what was last attended to [B, attn_size], the last outputs
    [B, attn_length * attn_size] with the oldest first).
    """

    def __init__(
        self,
        cell: Any,
        attn_length: int,
        attn_size: int | None = None,
        attn_vec_size: int | None = None,
        input_size: int | None = None,
        state_is_tuple: bool = True,
        reuse: Any = None,
    ) -> None:
        super().__init__(_reuse=reuse)
        assert_like_rnncell("cell", cell)
        if attn_length < 1:
            raise ValueError(f"attn_length must be positive, but is {attn_length}.")
        if not state_is_tuple and tf.nest.is_nested(cell.state_size):
            raise ValueError(f"The cell's state is {cell.state_size}: pass state_is_tuple=True.")
        self._cell, self._attn_length, self._input_size = cell, attn_length, input_size
        self._attn_size = attn_size or cell.output_size
        self._attn_vec_size = attn_vec_size or self._attn_size
        self._state_is_tuple = state_is_tuple
        self._dense_layers: dict[str, _Linear] = {}

    def _state_parts(self) -> tuple[Any, int, int]:
        return self._cell.state_size, self._attn_size, self._attn_length * self._attn_size

    @property
    def state_size(self) -> Any:
        return self._state_parts() if self._state_is_tuple else sum(self._state_parts())

    @property
    def output_size(self) -> int:
        return self._attn_size

    def _dense(self, role: str, parts: Any, size: int) -> tf.Tensor:
        if role not in self._dense_layers:
            self._dense_layers[role] = _Linear(parts, size, True)
        return self._dense_layers[role](parts)

    def call(self, inputs: tf.Tensor, state: Any) -> Step:
        if not self._state_is_tuple:
            state = tf.split(state, list(self._state_parts()), 1)
        inner, context, history = state
        size, key_size = self._attn_size, self._attn_vec_size
        inputs = self._dense("input", [inputs, context], self._input_size or width(inputs))
        output, inner = self._cell(inputs, inner)
        with tf.variable_scope("attention"):
            to_keys = tf.get_variable("attn_w", [1, 1, size, key_size])
            to_score = tf.get_variable("attn_v", [key_size])
            query = self._dense("query", inner, key_size)
        past = tf.reshape(history, [-1, self._attn_length, size])
        keys = tf.tensordot(past, tf.reshape(to_keys, [size, key_size]), 1)
        scores = tf.reduce_sum(tf.tanh(keys + query[:, None]) * to_score, 2)
        context = tf.reduce_sum(tf.nn.softmax(scores)[:, :, None] * past, 1)
        with tf.variable_scope("attn_output_projection"):
            output = self._dense("output", [output, context], size)
        state = (inner, context, tf.concat([history[:, size:], output], 1))
        return output, state if self._state_is_tuple else tf.concat(state, 1)
