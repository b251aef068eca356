"""`tf.keras` layers with 1.15's names, and the settings that only `fit` applies.

This module needs the extra `tf1`.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.src import backend
from tf_keras.src.engine import functional, training_v1
from tf_keras.src.engine.base_layer_v1 import Layer
from tf_keras.src.layers.rnn import base_rnn, stacked_rnn_cells
from tf_keras.src.legacy_tf_layers import base as legacy
from tf_keras.src.optimizers.legacy.optimizer_v2 import OptimizerV2
from tf_keras.src.saving.object_registration import custom_object_scope

from graphkit.tf1_shim.old_keras.habits import old_keras
from graphkit.tf1_shim.old_keras.patching import mark, state
from graphkit.tf1_shim.overlay import Overlay, replaced
from graphkit.tf1_shim.standalone_habits import TF_KERAS_LOSSES, standalone_habits
from graphkit.tower.rewiring import ancestors

_LAYERS, _COMPILED = "graphkit_keras_layers", "graphkit_keras_compiled"
_OF_OPTIMIZERS, _CALLS = "graphkit_keras_optimizers", "graphkit_keras_calls"
_PENALTY = re.compile(r"([^/]+/[^/]+)/Regularizer")  # of LAYER/WEIGHT


@dataclass(frozen=True)
class Compiled:
    """A call of `compile`. The model itself has the optimiser and the losses."""

    model: Any
    metrics: Sequence[Any]  # `metrics` and `weighted_metrics`, as given
    weights: Sequence[tf.Variable]  # those that were trainable then
    objects: Mapping[str, Any]  # what names meant, where that differs from tf-keras
    again: Callable[[], None]  # repeats the call, for a model that was not built yet
    is_standalone: bool
    is_from_file: bool


@contextmanager
def keras_1(whole_program: bool) -> Iterator[None]:
    """Within the block, Keras names its layers and variables as 1.15 or standalone Keras did.

    A `whole_program` trains by itself. Otherwise layers and `compile`s are recorded for graphkit.
    """
    # A cell had no scope of its own: `lstm/kernel`, not `lstm/lstm_cell/kernel`.
    unscoped = Overlay("backend", backend, name_scope=nullcontext)
    with ExitStack() as stack:
        for module in (base_rnn, stacked_rnn_cells):
            stack.enter_context(replaced(module, {"backend": unscoped}))
        for owner in (Layer, functional.Functional):
            stack.enter_context(
                replaced(owner, {"_init_set_name": _numbered(owner._init_set_name)})
            )
        stack.enter_context(replaced(state, {"standalone": {}, "loading": False}))
        stack.enter_context(standalone_habits())
        stack.enter_context(
            replaced(training_v1.Model, {"compile": _with_old_names(training_v1.Model.compile)})
        )
        stack.enter_context(old_keras(whole_program))
        if not whole_program:
            stack.enter_context(_recording())
        stack.callback(backend.set_image_data_format, backend.image_data_format())
        stack.callback(backend.set_session, getattr(backend._SESSION, "session", None))
        backend.set_session(None)
        yield


def _with_old_names(compile_model: Callable[..., None]) -> Callable[..., None]:
    """Wrap `compile`, so that the names of optimisers and losses mean what they did."""

    def wrapped(model: Any, optimizer: Any = "rmsprop", *rest: Any, **named: Any) -> None:
        if isinstance(optimizer, str) and optimizer.lower() in state.standalone:
            optimizer = state.standalone[optimizer.lower()]()
        with custom_object_scope(state.standalone or TF_KERAS_LOSSES):
            compile_model(model, optimizer, *rest, **named)

    return wrapped


@contextmanager
def _recording() -> Iterator[None]:
    """Within the block, note layers, `compile`s and calls of models in the graph's collections."""
    build, compile_model = Layer._maybe_build, training_v1.Model.compile
    add_weight, call = OptimizerV2.add_weight, Layer.__call__

    def noted(layer: Any, inputs: Any) -> None:
        if not isinstance(layer, legacy.Layer):  # those of `tf.layers` use the collections
            tf.add_to_collection(_LAYERS, layer)
        build(layer, inputs)

    def compiled(
        model: Any,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        metrics: Any = None,
        *rest: Any,
        **named: Any,
    ) -> None:
        compile_model(model, optimizer, loss, metrics, *rest, **named)
        objects = state.standalone or TF_KERAS_LOSSES
        given = (model.optimizer, loss, metrics, *rest)
        made = Compiled(
            model,
            [metrics, named.get("weighted_metrics")],
            list(model.trainable_weights) if model.built else [],
            objects,
            partial(compiled, model, *given, **named),
            bool(state.standalone),
            state.loading,
        )
        tf.add_to_collection(_COMPILED, made)

    def called(layer: Any, *arguments: Any, **named: Any) -> Any:
        outputs = call(layer, *arguments, **named)
        if isinstance(layer, training_v1.Model):
            tf.add_to_collection(_CALLS, (layer, outputs))
        return outputs

    def made_by_optimizer(*arguments: Any, **named: Any) -> tf.Variable:
        variable = add_weight(*arguments, **named)
        tf.add_to_collection(_OF_OPTIMIZERS, variable)
        return variable

    with (
        replaced(Layer, {"_maybe_build": noted, "__call__": called}),
        replaced(training_v1.Model, {"compile": compiled}),
        replaced(OptimizerV2, {"add_weight": made_by_optimizer}),
    ):
        yield


def _numbered(set_name: Callable[..., None]) -> Callable[..., None]:
    """Wrap `_init_set_name`, so that standalone Keras's first layer is `dense_1`, not `dense`."""

    def wrapped(layer: Any, name: str | None, zero_based: bool = True) -> None:
        mark(layer)
        set_name(layer, name, zero_based and not state.standalone)

    return wrapped


def compiled_models(graph: tf.Graph) -> list[Compiled]:
    """Return the last `compile` of each model in `graph`."""
    return list({id(each.model): each for each in graph.get_collection(_COMPILED)}.values())


def last_outputs(model: Any, graph: tf.Graph) -> list[tf.Tensor]:
    """Return the outputs of the last call of a Keras `model`, or its own if it was never called."""
    return (calls_of(model, graph) or [model.outputs])[-1]


def calls_of(model: Any, graph: tf.Graph) -> list[list[tf.Tensor]]:
    """Return the outputs of each call of a Keras `model` in `graph`."""
    calls = graph.get_collection(_CALLS)
    return [tf.nest.flatten(outputs) for called, outputs in calls if called is model]


def frozen_weights(graph: tf.Graph) -> list[str]:
    """Return the names of the weights of the graph's Keras layers that have `trainable = False`.

    A layer that is frozen after it was built leaves its weights in the trainable collection.
    """
    frozen = (layer for layer in _layers(graph) if not layer.trainable)
    return list(dict.fromkeys(weight.op.name for layer in frozen for weight in layer.weights))


def optimizer_variables(graph: tf.Graph) -> list[str]:
    """Return the names of the variables that Keras optimisers have made in `graph`."""
    return [variable.op.name for variable in graph.get_collection(_OF_OPTIMIZERS)]


def lacking_penalties(loss: tf.Tensor, outputs: Sequence[tf.Tensor] = ()) -> list[tf.Tensor]:
    """Return the penalties that `fit` would add for the layers behind `loss`, and that it lacks.

    They are the weights' and activities' regularisers, and the terms of `add_loss`. The layers
    behind `outputs` count too. This builds ops, so the loss's graph must be the default one.
    """
    if not (layers := _layers(loss.graph)):
        return []
    used = ancestors(loss, *outputs)
    # Each use of `layer.losses` builds a weight's penalty anew, so only the names show it.
    counted = {match[1] for op in used if (match := _PENALTY.search(op.name))}
    terms = [term for layer in layers for term in layer._losses]
    terms += [penalty() for layer in layers for penalty in layer._callable_losses]
    return [
        term
        for term in dict.fromkeys(terms)
        if term is not None and term.op not in used and _needs_only(term, used)
        if not ((match := _PENALTY.search(term.name)) and match[1] in counted)
    ]


def _needs_only(term: tf.Tensor, used: Collection[tf.Operation]) -> bool:
    """Return whether all the placeholders and variables behind `term` are among `used`."""
    return all(op in used for op in ancestors(term) if op.type in ("Placeholder", "VarHandleOp"))


def _layers(graph: tf.Graph) -> list[Any]:
    """Return each Keras layer that `keras_1` recorded in `graph`, once."""
    return list({id(layer): layer for layer in graph.get_collection(_LAYERS)}.values())
