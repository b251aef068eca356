"""A model's configuration as Keras 2.2 wrote it, so that 2.2 can rebuild the model."""

import json
from typing import Any

import numpy as np
from tf_keras.api._v1 import keras
from tf_keras.src.saving.legacy.saved_model import json_utils

from graphkit.tf1_shim.overlay import added

decode = json_utils.decode
#: The settings that came after Keras 2.2, with the values at which they change nothing.
_NEWER: dict[str, Any] = {
    **dict.fromkeys(["ragged", "optional", "time_major", "keepdims"], False),
    "groups": 1,
}
#: The same for single classes, where others already had a setting of that name.
_NEWER_BY_CLASS: dict[str, dict[str, Any]] = {
    "Conv3DTranspose": {"dilation_rate": [1, 1, 1]},
    "Embedding": {"sparse": False},
}
_CLASSES = {"Functional": "Model", "L1": "L1L2", "L2": "L1L2"}
_SCALED = {
    "GlorotUniform": (1, "fan_avg", "uniform"),
    "GlorotNormal": (1, "fan_avg", "normal"),
    "HeUniform": (2, "fan_in", "uniform"),
    "HeNormal": (2, "fan_in", "normal"),
    "LecunUniform": (1, "fan_in", "uniform"),
    "LecunNormal": (1, "fan_in", "normal"),
}


def as_json(value: Any) -> Any:
    """Return what stands in a file for a `value` that JSON has no type for."""
    if hasattr(value, "get_config"):
        return {"class_name": type(value).__name__, "config": value.get_config()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return value.__name__ if callable(value) else json_utils.get_json_type(value)


def of_model(model: Any) -> dict[str, Any]:
    """Return the model's class and configuration, in JSON's types."""
    with added(model, {"use_legacy_config": True}):
        described = {"class_name": type(model).__name__, "config": model.get_config()}
    return _older(json.loads(json.dumps(described, default=as_json)))


def _older(value: Any, key: str = "") -> Any:
    """Return a part of a configuration, which is found under `key`, in Keras 2.2's form."""
    if isinstance(value, list):
        return [_older(each) for each in value]
    if not isinstance(value, dict):
        return value
    value = {name: _older(each, name) for name, each in value.items()}
    if "class_name" not in value or not isinstance(config := value.get("config"), dict):
        return value
    kind = _CLASSES.get(value["class_name"], value["class_name"])
    for name, neutral in (_NEWER | _NEWER_BY_CLASS.get(kind, {})).items():
        if config.get(name, ...) == neutral and hasattr(keras.layers, kind):
            del config[name]
    config.pop("zero_output_for_mask", None)  # Bidirectional sets it again
    if key.endswith("initializer"):
        kind, config = _older_initializer(kind, config)
    elif kind == "BatchNormalization" and np.size(config["axis"]) == 1:
        config["axis"] = np.ravel(config["axis"]).item()
    elif kind == "Sequential":
        config["layers"] = _without_input_layer(config["layers"])
    kept = {name: value[name] for name in ("name", "inbound_nodes") if name in value}
    return {"class_name": kind, "config": config, **kept}


def _older_initializer(kind: str, config: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    config.pop("dtype", None)
    if kind in _SCALED:
        settings = zip(["scale", "mode", "distribution"], _SCALED[kind], strict=True)
        return "VarianceScaling", {**dict(settings), "seed": config.get("seed")}
    if config.get("distribution") == "truncated_normal":
        config["distribution"] = "normal"
    return kind, config


def _without_input_layer(layers: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a Sequential's layers. The first real one holds the input's shape and type."""
    if len(layers) < 2 or layers[0]["class_name"] != "InputLayer":
        return layers
    if layers[1]["class_name"] not in ("Model", "Sequential"):
        for name in ("batch_input_shape", "dtype"):
            layers[1]["config"][name] = layers[1]["config"].get(name) or layers[0]["config"][name]
    return layers[1:]
