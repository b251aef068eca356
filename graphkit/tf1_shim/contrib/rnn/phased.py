"""The phased LSTM, for inputs that arrive at uneven times."""

import math
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.src.layers.rnn.legacy_cells import LSTMStateTuple

from graphkit.tf1_shim.contrib.rnn.base import Cell, blend
from graphkit.tf1_shim.contrib.rnn.wrappers import Step, _linear


class PhasedLSTMCell(Cell):
    """An LSTM whose units each update during a part of their own period (Neil et al., 2016).

    Its input is a pair: times [B, 1], and features [B, size]. `ratio_on` is the open share of a
    period, and `leak` scales what gets through during the rest.
    """

    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        leak: Any = 0.001,
        ratio_on: float = 0.1,
        trainable_ratio_on: bool = True,
        period_init_min: float = 1.0,
        period_init_max: float = 1000.0,
        reuse: Any = None,
    ) -> None:
        super().__init__(num_units, reuse)
        self._use_lstm_state()
        self._use_peepholes, self._leak = use_peepholes, leak
        self._ratio_on, self._trainable_ratio_on = ratio_on, trainable_ratio_on
        self._log_periods = math.log(period_init_min), math.log(period_init_max)

    def call(self, inputs: Any, state: Any) -> Step:
        (times, features), (memory, output) = inputs, state

        def dense(scope: str, count: int, peeped: tf.Tensor | None = None) -> tf.Tensor:
            extra = [peeped] if self._use_peepholes and peeped is not None else []
            with tf.variable_scope(scope):
                return _linear([features, output, *extra], count * self._num_units, True)

        write, keep = tf.split(tf.sigmoid(dense("mask_gates", 2, memory)), 2, 1)
        new_memory = keep * memory + write * tf.tanh(dense("new_input", 1))
        new_output = tf.sigmoid(dense("output_gate", 1, new_memory)) * tf.tanh(new_memory)
        openness = self._time_gate(times)
        state = LSTMStateTuple(
            blend(openness, new_memory, memory), blend(openness, new_output, output)
        )
        return state.h, state

    def _time_gate(self, times: tf.Tensor) -> tf.Tensor:
        """Return how far each unit is open at `times`, [B, num_units], from 0 to 1."""
        shape = [self._num_units]

        def first_periods(shape: Any, dtype: Any, partition_info: Any = None) -> tf.Tensor:
            return tf.exp(tf.random_uniform(shape, *self._log_periods, dtype))

        period = tf.get_variable("period", shape, initializer=first_periods)
        within_period = tf.random_uniform_initializer(0.0, period.initial_value)
        phase = tf.get_variable("phase", shape, initializer=within_period)
        start, trainable = tf.constant_initializer(self._ratio_on), self._trainable_ratio_on
        ratio_on = tf.get_variable("ratio_on", shape, initializer=start, trainable=trainable)
        period, elapsed = tf.cast(period, times.dtype), times - tf.cast(phase, times.dtype)
        # Whole periods are taken off without a gradient.
        elapsed += tf.stop_gradient(elapsed % period - elapsed)
        position = tf.cast(elapsed / period, tf.float32)
        rising = 2 * position / ratio_on
        opened = tf.where(rising < 1, rising, 2 - rising)
        return tf.where(position < ratio_on, opened, self._leak * position)
