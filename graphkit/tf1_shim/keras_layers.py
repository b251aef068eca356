"""`tf.keras` layers with 1.15's names, and the settings that only `fit` applies.

This module needs the extra `tf1`.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.src import backend
from tf_keras.src.engine.base_layer_v1 import Layer
from tf_keras.src.layers.rnn import base_rnn, stacked_rnn_cells
from tf_keras.src.legacy_tf_layers import base as legacy

from graphkit.tf1_shim.overlay import Overlay, replaced

_LAYERS = "graphkit_keras_layers"


@contextmanager
def keras_1() -> Iterator[None]:
    """Within the block, name RNN cells' variables as 1.15 did, and record each layer called."""
    build = Layer._maybe_build

    def noted(layer: Any, inputs: Any) -> None:
        if not isinstance(layer, legacy.Layer):  # those of `tf.layers` use the collections
            tf.add_to_collection(_LAYERS, layer)
        build(layer, inputs)

    # A cell had no scope of its own: `lstm/kernel`, not `lstm/lstm_cell/kernel`.
    unscoped = Overlay("backend", backend, name_scope=nullcontext)
    with ExitStack() as stack:
        for module in (base_rnn, stacked_rnn_cells):
            stack.enter_context(replaced(module, {"backend": unscoped}))
        stack.enter_context(replaced(Layer, {"_maybe_build": noted}))
        yield


def frozen_weights(graph: tf.Graph) -> list[str]:
    """Return the names of the weights of the graph's Keras layers that have `trainable = False`.

    A layer that is frozen after it was built leaves its weights in the trainable collection.
    """
    frozen = (layer for layer in _layers(graph) if not layer.trainable)
    return list(dict.fromkeys(weight.op.name for layer in frozen for weight in layer.weights))


def layer_losses(graph: tf.Graph) -> list[tf.Tensor]:
    """Return Keras's regulariser and `add_loss` terms, which no collection has, once each.

    This builds the weights' penalties, so `graph` must be the default one.
    """
    losses = [loss for layer in _layers(graph) for loss in layer._losses]
    losses += [penalty() for layer in _layers(graph) for penalty in layer._callable_losses]
    return list(dict.fromkeys(loss for loss in losses if loss is not None and loss.graph is graph))


def _layers(graph: tf.Graph) -> list[Any]:
    """Return each Keras layer that `keras_1` recorded in `graph`, once."""
    return list({id(layer): layer for layer in graph.get_collection(_LAYERS)}.values())
