"""Which layers, weights, losses and updates a standalone Keras model has in a whole program."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tf_keras.api._v1 import keras
from tf_keras.src.engine import functional, node, training_v1
from tf_keras.src.engine.base_layer_v1 import Layer

from graphkit.tf1_shim.old_keras.patching import (
    Methods,
    is_standalone,
    is_users,
    overriding,
    wrapping,
)
from graphkit.tf1_shim.overlay import added, replaced
from graphkit.tower.rewiring import ancestors


@contextmanager
def networks() -> Iterator[None]:
    """Within the block, standalone models follow Keras 2.2's rules."""
    of_layers: Methods = {
        "__call__": _call,
        "__setattr__": _set_attribute,
        "losses": _losses,
        "updates": _updates,
    }
    of_models: Methods = {
        "weights": lambda model: model.trainable_weights + model.non_trainable_weights,
        "get_weights": lambda model: keras.backend.batch_get_value(_by_layer(model)),
        "set_weights": _set_weights,
        "state_updates": _state_updates,
    }
    of_graphs = {"_graph_network_add_loss": lambda model, loss: model._losses.append(loss)}
    inbound = node.Node.inbound_layers

    def inbound_layers(call: Any) -> Any:
        found = inbound.fget(call)
        return tf.nest.flatten(found) if is_standalone(call.layer) else found

    with ExitStack() as stack:
        stack.enter_context(wrapping(Layer, of_layers))
        stack.enter_context(overriding(training_v1.Model, of_models))
        stack.enter_context(
            wrapping(
                training_v1.Model,
                dict.fromkeys(["trainable_weights", "non_trainable_weights"], _remaining)
                | {"layers": _layers},
            )
        )
        stack.enter_context(overriding(functional.Functional, of_graphs))
        stack.enter_context(replaced(node.Node, {"inbound_layers": property(inbound_layers)}))
        stack.enter_context(added(training_v1.Model, {"uses_learning_phase": _USES_PHASE}))
        # Programs find the models inside a model by the name of their class.
        stack.callback(setattr, functional.Functional, "__name__", functional.Functional.__name__)
        functional.Functional.__name__ = "Model"
        yield


def _uses_learning_phase(model: Any) -> bool:
    with model.outputs[0].graph.as_default():
        phase = keras.backend.learning_phase()
    return tf.is_tensor(phase) and phase.op in ancestors(*model.outputs)


_USES_PHASE = property(_uses_learning_phase)


def _set_attribute(usual: Any, layer: Any, name: str, value: Any) -> None:
    """Set an attribute. A variable that a user's layer keeps does not thereby become a weight."""
    values = value if isinstance(value, list | tuple) else [value]
    if is_users(layer) and any(isinstance(each, tf.Variable) for each in values):
        object.__setattr__(layer, name, value)
    else:
        usual(layer, name, value)


def _layers(usual: Any, model: Any) -> list[Any]:
    """Return a functional model's layers, always in one list: programs `pop` layers from it."""
    if isinstance(model, keras.Sequential) or "_network_nodes" not in vars(model):
        return usual(model)
    if "_listed_layers" not in vars(model):
        vars(model)["_listed_layers"] = usual(model)
    return model._listed_layers


def _remaining(usual: Any, model: Any) -> list[tf.Variable]:
    """Return the `usual` weights, without those of layers that were taken from `model.layers`."""
    listed = vars(model).get("_listed_layers")
    if listed is None or len(listed) >= len(model._self_tracked_trackables):
        return usual(model)
    kept = {weight for layer in listed for weight in layer.weights}
    return [weight for weight in usual(model) if weight in kept]


def _by_layer(model: Any) -> list[tf.Variable]:
    return [weight for layer in model.layers for weight in layer.weights]


def _set_weights(model: Any, weights: Sequence[np.ndarray]) -> None:
    """Set the weights in the order of `get_weights`. Either list may be the longer, as in 2.2."""
    keras.backend.batch_set_value(list(zip(_by_layer(model), weights, strict=False)))


def _made_by(layer: Any) -> list[Any]:
    """Return the losses and updates of all calls so far, of `layer` and of the layers inside it."""
    return [made for each in layer._flatten_layers() for made in chain(each._losses, each._updates)]


def _call(usual: Any, layer: Any, *arguments: Any, **named: Any) -> Any:
    """Call a layer, and note on the call's node the losses and updates that it made."""
    before, calls = set(_made_by(layer)), len(layer._inbound_nodes)
    outputs = usual(layer, *arguments, **named)
    if len(layer._inbound_nodes) > calls:
        layer._inbound_nodes[-1].made = set(_made_by(layer)) - before
    return outputs


def _of_own_calls(model: Any, found: list[Any], flag: str) -> list[Any]:
    """Keep those losses or updates that come from the model's own calls of its layers.

    Its layers may serve in other models too. What has the attribute `flag` set is always kept.
    """
    if not isinstance(model, training_v1.Model) or not model.inputs:
        return found
    if model._is_graph_network:
        calls = chain.from_iterable(model._nodes_by_depth.values())
        own = {made for call in calls for made in getattr(call, "made", ())}
    else:
        own = {made for made in found if model.inputs[0].op in ancestors(made, controls=True)}
    return [made for made in dict.fromkeys(found) if made in own or getattr(made, flag, True)]


def _losses(usual: Any, layer: Any) -> list[tf.Tensor]:
    return _of_own_calls(layer, usual(layer), "_unconditional_loss")


def _updates(usual: Any, layer: Any) -> list[Any]:
    return _of_own_calls(layer, usual(layer), "_unconditional_update")


def _state_updates(model: Any) -> list[Any]:
    """Return the updates of stateful layers, which also run when the model predicts."""
    stateful = {u for layer in model._flatten_layers() if layer._stateful for u in layer._updates}
    return [update for update in model.updates if update in stateful] if stateful else []
