"""What `import keras` gives a user's files: Keras 2.2, made from the extra `tf1`'s tf-keras.

The two differ in how they number layers, in their optimisers' arguments and defaults, and in the
names of their inner modules.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import h5py
import numpy as np
import tensorflow.compat.v1 as tf
from packaging.version import Version
from tf_keras.api._v1 import keras
from tf_keras.src.utils import conv_utils, generic_utils

from graphkit.notices import warn
from graphkit.tf1_shim.keras_layers import state
from graphkit.tf1_shim.overlay import Overlay, replaced

_VERSION = "2.2.4"
_LAYER_MODULES = (
    *("advanced_activations", "convolutional", "convolutional_recurrent", "core", "embeddings"),
    *("local", "merge", "noise", "normalization", "pooling", "recurrent", "wrappers"),
)
_BETAS = {"beta_1": 0.9, "beta_2": 0.999, "epsilon": None}
#: Each optimiser's arguments in Keras 2.2's order, with their defaults.
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "SGD": {"lr": 0.01, "momentum": 0.0, "decay": 0.0, "nesterov": False},
    "RMSprop": {"lr": 0.001, "rho": 0.9, "epsilon": None, "decay": 0.0},
    "Adagrad": {"lr": 0.01, "epsilon": None, "decay": 0.0, "initial_accumulator_value": 0.0},
    "Adadelta": {"lr": 1.0, "rho": 0.95, "epsilon": None, "decay": 0.0},
    "Adam": {"lr": 0.001, **_BETAS, "decay": 0.0, "amsgrad": False},
    "Adamax": {"lr": 0.002, **_BETAS, "decay": 0.0},
    "Nadam": {"lr": 0.002, **_BETAS, "schedule_decay": 0.004},
}


class _Optimizer:
    """A mixin that gives one of tf-keras's optimisers the arguments and habits of Keras 2.2's."""

    arguments: ClassVar[Mapping[str, Any]]

    def __init__(self, *values: Any, **named: Any) -> None:
        given = {**self.arguments, **dict(zip(self.arguments, values, strict=False)), **named}
        given["learning_rate"] = named.get("learning_rate", given.pop("lr"))
        self._global_norm = given.pop("clipnorm", None)
        self._largest = given.pop("clipvalue", None)
        super().__init__(**given)

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> "_Optimizer":
        return cls(**config)

    def get_gradients(self, loss: tf.Tensor, params: Sequence[tf.Variable]) -> list[tf.Tensor]:
        """Return dense gradients, clipped by their global norm and then by value."""
        gradients = tf.gradients(loss, params)
        if None in gradients:
            raise ValueError(f"The loss has no gradient for {params[gradients.index(None)].name}.")
        gradients = list(map(tf.convert_to_tensor, gradients))
        if self._global_norm:
            gradients, _ = tf.clip_by_global_norm(gradients, self._global_norm)
        if limit := self._largest:
            gradients = [tf.clip_by_value(gradient, -limit, limit) for gradient in gradients]
        return gradients

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Load the state that Keras 2.2 saved, in which SGD has moments even without momentum."""
        own: Any = super()
        try:
            own.set_weights(weights[:1] if len(own.weights) == 1 else weights)
        except ValueError as error:
            warn(f"The optimiser's saved state does not fit, so it starts afresh: {error}")


OPTIMIZERS = {
    name: type(name, (_Optimizer, getattr(keras.optimizers, name)), {"arguments": arguments})
    for name, arguments in _ARGUMENTS.items()
}
_BY_WORD = {name.lower(): optimizer for name, optimizer in OPTIMIZERS.items()}


class _Standalone(Overlay):
    """The module `keras`. Taking a layer or a model from it switches to its numbering."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("layers", "models", "engine", "applications", "Input", "Model", "Sequential"):
            state.standalone = _BY_WORD
        return super().__getattribute__(name)


def load_model(filepath: Any, custom_objects: Any = None, compile: bool = True) -> Any:
    """Load a Keras model. One that standalone Keras saved is compiled as that would have."""
    is_old = False
    if h5py.is_hdf5(filepath):
        with h5py.File(filepath, "r", locking=False) as file:
            version = np.asarray(file.attrs.get("keras_version", "1")).astype(str).item()
        is_old = not version.endswith("tf") and Version(version) < Version("2.4")
    objects = {**(_BY_WORD if is_old else {}), **(custom_objects or {})}
    with replaced(state, {"loading": True, "standalone": _BY_WORD if is_old else {}}):
        return keras.models.load_model(filepath, objects, compile)


def tf_keras() -> Overlay:
    """Return the stand-in for `tf.keras`."""
    # Clearing would take away the graph that is being traced, which is new anyway.
    backend = Overlay("keras.backend", keras.backend, clear_session=lambda: None)
    models = Overlay("keras.models", keras.models, load_model=load_model)
    return Overlay("tf.keras", keras, backend=backend, models=models)


def standalone_keras() -> Overlay:
    """Return the stand-in for the package `keras`."""
    base, module = tf_keras(), partial(Overlay, lacking="is not in graphkit's Keras 2.2.")
    layers = module("keras.layers", keras.layers)
    vars(layers).update(dict.fromkeys(_LAYER_MODULES, layers))
    engine = module("keras.engine", keras.layers, keras.models)
    vars(engine).update(
        dict.fromkeys(["base_layer", "input_layer", "topology", "training"], engine)
    )
    utils = module("keras.utils", keras.utils, conv_utils=conv_utils, generic_utils=generic_utils)
    vars(utils).update(dict.fromkeys(["data_utils", "layer_utils", "np_utils", "vis_utils"], utils))
    vars(base.backend)["tensorflow_backend"] = base.backend
    return _Standalone(
        "keras",
        base,
        __version__=_VERSION,
        layers=layers,
        engine=engine,
        utils=utils,
        objectives=keras.losses,
        optimizers=module("keras.optimizers", keras.optimizers, **OPTIMIZERS, **_BY_WORD),
    )
