"""`CuDNNLSTM` and `CuDNNGRU` without a GPU. Their weights keep cuDNN's layout."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.api._v1 import keras

from graphkit.tf1_shim.overlay import replaced


@contextmanager
def cudnn_layers_on_a_cpu() -> Iterator[None]:
    """Within the block, the two layers run as ordinary loops if there is no GPU."""
    steps: dict[Any, Any] = {keras.layers.CuDNNLSTM: _lstm, keras.layers.CuDNNGRU: _gru}
    with ExitStack() as stack:
        for kind, step in steps.items():
            stack.enter_context(
                replaced(kind, {"_process_batch": _looping(kind._process_batch, step)})
            )
        yield


def _looping(on_gpu: Callable[..., Any], step: Callable[..., Any]) -> Callable[..., Any]:
    """Return a `_process_batch`, which gives a layer's output and last states for [B, T, D]."""

    def process(layer: Any, inputs: tf.Tensor, initial_state: Sequence[tf.Tensor]) -> Any:
        if tf.config.get_visible_devices("GPU"):
            return on_gpu(layer, inputs, initial_state)
        kernel, recurrent = (_plain(w, layer.units) for w in (layer.kernel, layer.recurrent_kernel))
        bias, recurrent_bias = tf.split(layer.bias, 2)

        def advance(x: tf.Tensor, states: Sequence[tf.Tensor]) -> Any:
            new = step(x @ kernel + bias, states[0] @ recurrent + recurrent_bias, *states)
            return new[0], new

        states = [tf.convert_to_tensor(each) for each in initial_state]
        last, every, states = keras.backend.rnn(
            advance, inputs, states, time_major=layer.time_major
        )
        return every if layer.return_sequences else last, list(states)

    return process


def _plain(kernel: tf.Variable, units: int) -> tf.Tensor:
    """Return a [D, gates * units] kernel for `matmul`. cuDNN reads each gate's as [units, D]."""
    gates = tf.split(kernel, int(kernel.shape[1]) // units, axis=1)
    return tf.concat([tf.transpose(tf.reshape(gate, [units, -1])) for gate in gates], axis=1)


def _lstm(from_input: tf.Tensor, from_state: tf.Tensor, _: tf.Tensor, cell: tf.Tensor) -> Any:
    write, keep, new, show = tf.split(from_input + from_state, 4, axis=1)
    cell = tf.sigmoid(keep) * cell + tf.sigmoid(write) * tf.tanh(new)
    return [tf.sigmoid(show) * tf.tanh(cell), cell]


def _gru(from_input: tf.Tensor, from_state: tf.Tensor, hidden: tf.Tensor) -> Any:
    x, h = tf.split(from_input, 3, axis=1), tf.split(from_state, 3, axis=1)
    keep, reset = tf.sigmoid(x[0] + h[0]), tf.sigmoid(x[1] + h[1])
    return [keep * hidden + (1 - keep) * tf.tanh(x[2] + reset * h[2])]
