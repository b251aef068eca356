"""`tf.contrib.rnn`."""

import tensorflow.compat.v1 as tf
from tf_keras.api._v1 import keras

from graphkit.tf1_shim.contrib import _stacks
from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package(
        "rnn",
        keras.__internal__.legacy.rnn_cell,
        static_rnn=tf.nn.static_rnn,
        static_bidirectional_rnn=tf.nn.static_bidirectional_rnn,
        stack_bidirectional_dynamic_rnn=_stacks.stack_bidirectional_dynamic_rnn,
        inner=["python.ops.core_rnn_cell", "python.ops.rnn_cell"],
    )
