"""The inputs and outputs of a Keras model, from the JSON in its file. No layer is built."""

import json
from dataclasses import replace
from typing import Any

from graphkit.graphdef.tensors import Endpoint, Shape
from graphkit.inspection.report import Inspection

_KEEP_SHAPE = frozenset(["Activation", "Softmax", "ReLU", "Dropout", "BatchNormalization"])
_WIDTH_KEYS = ("units", "filters", "output_dim", "nb_filter")


def with_keras_layers(inspection: Inspection, text: str) -> Inspection:
    """Return `inspection` with the inputs, outputs and layer count in a Keras model's JSON `text`.

    If the JSON has an unknown form, return `inspection` unchanged.
    """
    try:
        model = json.loads(text)["config"]
        listed = model if isinstance(model, list) else model["layers"]
        layers = {layer["config"]["name"]: layer for layer in listed}
        inputs = [
            Endpoint(name, tuple(shape), str(layer["config"].get("dtype", "float32")))
            for name, layer in layers.items()
            if (shape := _input_shape(layer["config"]))
        ]
        ends = model.get("output_layers") if isinstance(model, dict) else None
        names = [end[0] for end in ends] if ends else list(layers)[-1:]
        outputs = [Endpoint(name, _output_shape(layers, name), None) for name in names]
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError):
        return inspection
    facts = {**inspection.facts, "layers": str(len(layers))}
    return replace(inspection, facts=facts, inputs=inputs, outputs=outputs)


def _input_shape(config: dict[str, Any]) -> list[int | None] | None:
    """Return the input shape in a layer's `config`, batch axis included, or None if it has none."""
    return config.get("batch_input_shape") or config.get("batch_shape")


def _output_shape(layers: dict[str, Any], name: str) -> Shape | None:
    """Return the output shape (None, width) of the layer `name`, or None if it is unknown.

    `layers` has each layer's JSON by name. Only the usual heads are understood: a dense layer, or
    channels that are pooled globally.
    """
    order, is_flat = list(layers), False
    for _ in order:
        layer = layers[name]
        kind = layer["class_name"]
        if width := next(filter(None, map(layer["config"].get, _WIDTH_KEYS)), None):
            return (None, width) if is_flat or kind == "Dense" else None
        is_flat |= kind.startswith("Global")
        if not (kind in _KEEP_SHAPE or kind.startswith("Global")):
            return None
        sources = layer.get("inbound_nodes")
        name = sources[0][0][0] if sources else order[order.index(name) - 1]
    return None
