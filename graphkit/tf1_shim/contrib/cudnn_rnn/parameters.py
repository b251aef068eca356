"""cuDNN's flat vector of parameters, and the named weights that checkpoints hold beside it.

The vector has all matrices first, and then all biases. Within each half, the order is: layer,
direction, input before recurrent, gate. A gate's matrix is [units, inputs]. Each gate has two
biases. Only their sum matters (except in a GRU's candidate), but each gets the whole gradient, so
the sum learns twice as fast as one bias would.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow.compat.v1 as tf
from tensorflow.python.training.saving.saveable_object import SaveableObject, SaveSpec

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
_CELLS = {"lstm": "cudnn_compatible_lstm_cell", "gru": "cudnn_compatible_gru_cell"}


class Weights(NamedTuple):
    """One direction of one layer, with its gates along the last axis in cuDNN's order.

    That is input, forget, candidate, output for an LSTM, and reset, update, candidate for a GRU.
    """

    input_kernel: tf.Tensor  # [inputs, gates * units]
    recurrent_kernel: tf.Tensor  # [units, gates * units]
    input_bias: tf.Tensor  # [gates * units]
    recurrent_bias: tf.Tensor


@dataclass(frozen=True)
class Layout:
    """The sizes that decide where each weight is in the vector."""

    mode: str  # a key of GATES
    layers: int
    units: int
    input_size: int
    directions: int

    def input_sizes(self) -> list[int]:
        """Return the input size of each direction of each layer."""
        sizes = [self.input_size] + [self.directions * self.units] * (self.layers - 1)
        return [size for size in sizes for _ in range(self.directions)]

    def matrix_shapes(self, gates: int = 1) -> list[tuple[int, int]]:
        """Return the matrices' shapes in the vector's order, with each run of `gates` as one."""
        return [
            (gates * self.units, columns)
            for size in self.input_sizes()
            for columns in (size, self.units)
            for _ in range(GATES[self.mode] // gates)
        ]

    def bias_shapes(self) -> list[list[int]]:
        return [[self.units] for _ in self.matrix_shapes()]

    def unpack(self, vector: Any) -> list[Weights]:
        shapes = self.matrix_shapes(GATES[self.mode])
        pieces = tf.split(vector, [*map(math.prod, shapes), *(rows for rows, _ in shapes)])
        kernels = [tf.transpose(tf.reshape(pieces[i], shape)) for i, shape in enumerate(shapes)]
        biases = pieces[len(shapes) :]
        return [Weights(*kernels[i : i + 2], *biases[i : i + 2]) for i in range(0, len(shapes), 2)]

    def scopes(self) -> list[str]:
        """Return the scope that each direction of each layer has when it is built from cells."""
        cell = _CELLS.get(self.mode, "basic_rnn_cell")
        if self.directions == 1:
            return [f"rnn/multi_rnn_cell/cell_{layer}/{cell}" for layer in range(self.layers)]
        return [
            f"stack_bidirectional_rnn/cell_{layer}/bidirectional_rnn/{direction}/{cell}"
            for layer in range(self.layers)
            for direction in ("fw", "bw")
        ]


def flat(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


def _pack(all_weights: Sequence[Weights]) -> tf.Tensor:
    matrices = [tf.transpose(kernel) for weights in all_weights for kernel in weights[:2]]
    return flat(matrices + [bias for weights in all_weights for bias in weights[2:]])


def _swap_middle_gates(values: tf.Tensor) -> tf.Tensor:
    """Convert between cuDNN's order of an LSTM's gates and TensorFlow's, in either direction."""
    first, second, third, fourth = tf.split(values, 4, -1)
    return tf.concat([first, third, second, fourth], -1)


def _to_cell(layout: Layout, weights: Weights) -> dict[str, tf.Tensor]:
    """Return `weights` as the variables of the compatible cell, by name."""
    kernel, bias = tf.concat(weights[:2], 0), weights.input_bias + weights.recurrent_bias
    if layout.mode == "lstm":
        return {"kernel": _swap_middle_gates(kernel), "bias": _swap_middle_gates(bias)}
    if layout.mode != "gru":
        return {"kernel": kernel, "bias": bias}
    cut = 2 * layout.units
    return {
        "gates/kernel": kernel[:, :cut],
        "gates/bias": bias[:cut],
        "candidate/input_projection/kernel": weights.input_kernel[:, cut:],
        "candidate/input_projection/bias": weights.input_bias[cut:],
        "candidate/hidden_projection/kernel": weights.recurrent_kernel[:, cut:],
        "candidate/hidden_projection/bias": weights.recurrent_bias[cut:],
    }


def _from_cell(layout: Layout, kernel: tf.Tensor, bias: tf.Tensor, *candidate: Any) -> Weights:
    """Invert `_to_cell`, given its values in order. A summed bias is split evenly."""
    if layout.mode == "lstm":
        kernel, bias = _swap_middle_gates(kernel), _swap_middle_gates(bias)
    weights = Weights(kernel[: -layout.units], kernel[-layout.units :], bias / 2, bias / 2)
    if not candidate:
        return weights
    ends = (*candidate[::2], *candidate[1::2])  # both kernels, then both biases
    return Weights(*(tf.concat(pair, -1) for pair in zip(weights, ends, strict=True)))


def count_directions(direction: str) -> int:
    if direction not in ("unidirectional", "bidirectional"):
        raise ValueError(f"direction is {direction!r}: use 'unidirectional' or 'bidirectional'.")
    return 1 if direction == "unidirectional" else 2


def require_linear_input(input_mode: str, input_size: int, num_units: int) -> None:
    """Refuse the modes in which cuDNN leaves out the first layer's input matrices."""
    if input_mode != "linear_input" and (input_mode != "auto_select" or input_size == num_units):
        raise NotImplementedError(
            f"input_mode={input_mode!r} is not supported with an input of size {input_size}. "
            "Use 'linear_input'."
        )


class Saveable(SaveableObject):
    """Makes a `Saver` store the vector `opaque_params` as the compatible cells' variables."""

    _rnn_mode: str

    def __init__(
        self,
        opaque_params: tf.Variable,
        num_layers: int,
        num_units: int,
        input_size: int,
        input_mode: str = "linear_input",
        direction: str = "unidirectional",
        scope: Any = None,
        name: str = "cudnn_rnn_saveable",
    ) -> None:
        require_linear_input(input_mode, input_size, num_units)
        layout = Layout(
            self._rnn_mode, num_layers, num_units, input_size, count_directions(direction)
        )
        self._layout, self._variables = layout, opaque_params
        scope_name = getattr(scope, "name", scope)
        prefix = f"{scope_name}/" if scope_name else ""
        specs = [
            SaveSpec(value, "", f"{prefix}{cell}/{variable}")
            for cell, weights in zip(layout.scopes(), layout.unpack(opaque_params), strict=True)
            for variable, value in _to_cell(layout, weights).items()
        ]
        # A .meta file lists a saveable by name, and loads only if an op has that name.
        with tf.name_scope(None):
            marker = tf.identity(opaque_params, name=name)
        super().__init__(marker, specs, marker.op.name)

    def restore(self, restored_tensors: Sequence[tf.Tensor], restored_shapes: Any) -> tf.Tensor:
        values = [
            tf.ensure_shape(value, spec.tensor.shape)
            for value, spec in zip(restored_tensors, self.specs, strict=True)
        ]
        count = len(values) // len(self._layout.scopes())
        cells = [values[start : start + count] for start in range(0, len(values), count)]
        return tf.assign(self._variables, _pack([_from_cell(self._layout, *c) for c in cells]))


class CudnnLSTMSaveable(Saveable):
    _rnn_mode = "lstm"


class CudnnGRUSaveable(Saveable):
    _rnn_mode = "gru"


class CudnnRNNTanhSaveable(Saveable):
    _rnn_mode = "rnn_tanh"


class CudnnRNNReluSaveable(Saveable):
    _rnn_mode = "rnn_relu"
