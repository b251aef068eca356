"""Standalone Keras's files, which are HDF5 whatever their suffix, in the form that 2.2 reads."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import h5py
import numpy as np
from packaging.version import Version
from tf_keras.api._v1 import keras
from tf_keras.src.engine import training, training_v1
from tf_keras.src.optimizers.optimizer_v1 import TFOptimizer
from tf_keras.src.saving.legacy import hdf5_format
from tf_keras.src.saving.serialization_lib import SafeModeScope
from tf_keras.src.utils import generic_utils
from tf_keras.src.utils.io_utils import ask_to_proceed_with_overwrite

from graphkit.notices import warn
from graphkit.tf1_shim.old_keras import configs, optimizers
from graphkit.tf1_shim.old_keras.patching import Methods, overriding, state
from graphkit.tf1_shim.overlay import replaced

VERSION = "2.2.4"
_COMPILED = ("loss", "metrics", "weighted_metrics", "sample_weight_mode", "loss_weights")


@contextmanager
def hdf5_files() -> Iterator[None]:
    """Within the block, standalone models save and load as in Keras 2.2."""
    methods: Methods = {
        "save": save_model,
        "save_weights": _save_weights,
        "to_json": _to_json,
        "to_yaml": _to_yaml,
        "__reduce__": lambda model: (_from_bytes, (_as_bytes(model),)),
        "__deepcopy__": lambda model, _: _from_bytes(_as_bytes(model)),
    }
    load_function = generic_utils.func_load

    def load_lambda(*arguments: Any, **named: Any) -> Any:
        try:
            return load_function(*arguments, **named)
        except (ValueError, EOFError, TypeError, SystemError) as error:
            raise ValueError(
                "The saved model has a Lambda layer that another version of Python compiled. "
                "Build the model with its own code, and call load_weights on the same file."
            ) from error

    with (
        overriding(training.Model, methods),
        overriding(training_v1.Model, {"load_weights": _load_weights}),
        replaced(generic_utils, {"func_load": load_lambda}),
    ):
        yield


def _holding(layers: Sequence[Any]) -> Any:
    """Return what tf-keras's functions take for a model, where Keras 2.2's took its `layers`."""
    empty: dict[str, Any] = {"_trainable_weights": [], "_non_trainable_weights": []}
    return SimpleNamespace(layers=list(layers), _flatten_layers=list, **empty)


def save_weights_to_hdf5_group(f: h5py.Group, layers: Sequence[Any]) -> None:
    hdf5_format.save_weights_to_hdf5_group(f, _holding(layers))
    del f["top_level_model_weights"]
    f.attrs["keras_version"] = VERSION.encode()
    _fix_width(f, "layer_names")
    for layer in layers:
        _fix_width(f[layer.name], "weight_names")


def _fix_width(group: h5py.Group, attribute: str) -> None:
    """Store a list of names as bytes of one width. Keras 2.2 cannot read h5py 3's default form."""
    if len(names := group.attrs.get(attribute, ())):
        group.attrs[attribute] = np.array([_decoded(name).encode() for name in names])


def load_weights_from_hdf5_group(
    f: h5py.Group, layers: Sequence[Any], reshape: bool = False
) -> None:
    _require_loadable(f, reshape)
    hdf5_format.load_weights_from_hdf5_group(f, _holding(layers))


def load_weights_from_hdf5_group_by_name(
    f: h5py.Group, layers: Sequence[Any], skip_mismatch: bool = False, reshape: bool = False
) -> None:
    _require_loadable(f, reshape)
    hdf5_format.load_weights_from_hdf5_group_by_name(f, _holding(layers), skip_mismatch)


def _require_loadable(group: h5py.Group, reshape: bool) -> None:
    if reshape:
        raise NotImplementedError(
            "Loading with reshape=True is not covered. Reshape the arrays and call set_weights."
        )
    if _text(group, "backend") == "theano":
        raise NotImplementedError(
            f"{group.file.filename} was saved on Theano, whose convolution kernels are mirrored. "
            "Load and save it once with Keras 2.2 on TensorFlow."
        )


def _text(group: h5py.Group, name: str, default: str = "") -> str:
    return _decoded(group.attrs.get(name, default))


def _decoded(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _opened(file: Any, mode: str) -> Any:
    return nullcontext(file) if isinstance(file, h5py.Group) else h5py.File(file, mode)


def _may_write(file: Any, overwrite: bool) -> bool:
    return overwrite or not Path(file).is_file() or ask_to_proceed_with_overwrite(file)


def _save_weights(model: Any, filepath: Any, overwrite: bool = True, options: Any = None) -> None:
    """Write the weights. tf-keras's callbacks pass `options`, which HDF5 has no use for."""
    if _may_write(filepath, overwrite):
        with _opened(filepath, "w") as file:
            save_weights_to_hdf5_group(file, model.layers)


def _load_weights(
    model: Any,
    filepath: Any,
    by_name: bool = False,
    skip_mismatch: bool = False,
    reshape: bool = False,
) -> None:
    with _opened(filepath, "r") as file:
        is_whole_model = "layer_names" not in file.attrs and "model_weights" in file
        group = file["model_weights"] if is_whole_model else file
        if by_name:
            load_weights_from_hdf5_group_by_name(group, model.layers, skip_mismatch, reshape)
        else:
            load_weights_from_hdf5_group(group, model.layers, reshape)


def _to_json(model: Any, **options: Any) -> str:
    described = configs.of_model(model) | {"keras_version": VERSION, "backend": "tensorflow"}
    return json.dumps(described, **options)


def _to_yaml(model: Any, **options: Any) -> str:
    import yaml

    return yaml.safe_dump(json.loads(_to_json(model)), **options)


def model_from_config(config: Mapping[str, Any], custom_objects: Any = None) -> Any:
    with SafeModeScope(False):  # a Lambda layer is code, which the program chose to load
        return keras.models.model_from_config(config, custom_objects)


def model_from_json(json_string: str, custom_objects: Any = None) -> Any:
    return model_from_config(configs.decode(json_string), custom_objects)


def model_from_yaml(yaml_string: Any, custom_objects: Any = None) -> Any:
    import yaml

    return model_from_config(yaml.full_load(yaml_string), custom_objects)


def save_model(
    model: Any,
    filepath: Any,
    overwrite: bool = True,
    include_optimizer: bool = True,
    options: Any = None,
) -> None:
    """Write the model's layers and weights, and how it was compiled with its optimiser's state."""
    if not _may_write(filepath, overwrite):
        return
    texts = {"keras_version": VERSION, "backend": "tensorflow"}
    texts["model_config"] = json.dumps(configs.of_model(model))
    optimizer: Any = model.optimizer if include_optimizer else None
    if has_state := optimizer and not isinstance(optimizer, TFOptimizer):
        settings = {name: getattr(model, name) for name in _COMPILED}
        settings["optimizer_config"] = optimizers.serialize(optimizer)
        texts["training_config"] = json.dumps(settings, default=configs.as_json)
    with _opened(filepath, "w") as file:
        file.attrs.update({name: text.encode() for name, text in texts.items()})
        save_weights_to_hdf5_group(file.create_group("model_weights"), model.layers)
        if has_state and optimizer.weights:
            hdf5_format.save_optimizer_weights_to_hdf5_group(file, optimizer)
            _fix_width(file["optimizer_weights"], "weight_names")


def load_model(filepath: Any, custom_objects: Any = None, compile: bool = True) -> Any:
    """Read a whole model. If it was compiled, it goes on from its optimiser's saved state."""
    with _opened(filepath, "r") as file:
        if "model_config" not in file.attrs:
            raise ValueError(f"{filepath} holds no model. Build one, and call its load_weights.")
        is_2_2 = Version(_text(file, "keras_version", "1").removesuffix("-tf")) < Version("2.3")
        with replaced(state, {"debiases": is_2_2}):
            model = model_from_json(_text(file, "model_config"), custom_objects)
        load_weights_from_hdf5_group(file["model_weights"], model.layers)
        if compile and "training_config" in file.attrs:
            with keras.utils.custom_object_scope(custom_objects or {}):
                _compile_as_saved(model, file, custom_objects or {})
    return model


def _as_bytes(model: Any) -> bytes:
    with io.BytesIO() as buffer:
        save_model(model, buffer)
        return buffer.getvalue()


def _from_bytes(content: bytes) -> Any:
    return load_model(io.BytesIO(content))


def _compile_as_saved(model: Any, file: h5py.Group, custom_objects: Mapping[str, Any]) -> None:
    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(resolved, value))
        if isinstance(value, dict) and "class_name" not in value:
            return {key: resolved(each) for key, each in value.items()}
        if isinstance(value, dict):
            is_loss = hasattr(keras.losses, value["class_name"]) and "reduction" in value["config"]
            return (keras.losses if is_loss else keras.metrics).deserialize(value)
        return custom_objects.get(value, value)

    saved = json.loads(_text(file, "training_config"))
    optimizer = optimizers.deserialize(saved["optimizer_config"], custom_objects)
    model.compile(optimizer, **{name: resolved(saved.get(name)) for name in _COMPILED})
    if "optimizer_weights" in file:
        model._make_train_function()
        values = hdf5_format.load_optimizer_weights_from_hdf5_group(file)
        try:
            optimizer.set_weights([np.asarray(value) for value in values])
        except ValueError as error:
            warn(f"The optimiser's saved state does not fit, so it starts afresh: {error}")
