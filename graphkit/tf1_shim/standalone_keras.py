"""What `import keras` gives a user's files: Keras 2.2, made from the extra `tf1`'s tf-keras.

The two differ in how they number layers, in their optimisers' arguments and defaults, and in the
names of their inner modules. `standalone_habits` has the differences in their layers and losses,
and `old_keras` what tf-keras lacks. A whole program takes its optimisers and losses from there.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import h5py
import numpy as np
import tensorflow.compat.v1 as tf
from packaging.version import Version
from tf_keras.api._v1 import keras
from tf_keras.src import backend as inner_backend
from tf_keras.src.optimizers import optimizer_v1

from graphkit.notices import warn
from graphkit.tf1_shim import standalone_habits as habits
from graphkit.tf1_shim.old_keras import (
    backend as old_backend,
    callbacks,
    modules,
    objectives,
    optimizers,
    saving,
)
from graphkit.tf1_shim.old_keras.applications import Applications
from graphkit.tf1_shim.old_keras.patching import state
from graphkit.tf1_shim.overlay import Overlay, replaced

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
        return optimizers.clipped_gradients(loss, params, self._global_norm, self._largest)

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Load the state that Keras 2.2 saved, in which SGD has moments even without momentum."""
        own: Any = super()
        if type(self).__name__ == "Nadam" and len(weights) == len(own.weights) - 1:
            weights = [weights[0], np.float32(1), *weights[1:]]  # its momentum's schedule restarts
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
            state.standalone = _BY_WORD | habits.LOSSES
        return super().__getattribute__(name)


def load_model(filepath: Any, custom_objects: Any = None, compile: bool = True) -> Any:
    """Load a Keras model. One that standalone Keras saved is compiled as that would have."""
    version = "tf"
    if h5py.is_hdf5(filepath):
        with h5py.File(filepath, "r", locking=False) as file:
            version = np.asarray(file.attrs.get("keras_version", "1")).astype(str).item()
    is_old = not version.endswith("tf") and Version(version) < Version("2.4")
    is_2_2 = is_old and Version(version) < Version("2.3")
    own = _BY_WORD | (habits.LOSSES if is_2_2 else habits.LOSSES_OF_2_3) if is_old else {}
    with replaced(state, {"loading": True, "standalone": own, "debiases": is_2_2}):
        objects = dict.fromkeys(["cosine", "cosine_proximity"], habits.cosine_similarity) | own
        return keras.models.load_model(filepath, objects | (custom_objects or {}), compile)


def kinds_of_keras(conventions: int, whole_program: bool) -> tuple[Overlay, Overlay, Overlay]:
    """Return the stand-ins for `tf.keras`, `tensorflow.python.keras` and the package `keras`."""
    base = tf_keras(2, whole_program)
    return (
        tf_keras(conventions, whole_program),
        private_tf_keras(base, whole_program),
        standalone_keras(base, whole_program),
    )


def tf_keras(conventions: int, whole_program: bool) -> Overlay:
    """Return the stand-in for `tf.keras`. `conventions` is `model.conventions`."""
    backend = Overlay("keras.backend", keras.backend)
    if not whole_program:
        # Clearing would take away the graph that is being traced, which is new anyway.
        vars(backend)["clear_session"] = lambda: None
    if conventions == 1:
        return Overlay("tf.keras", keras, backend=backend)
    vars(backend)["batch_dot"] = habits.batch_dot
    return Overlay(
        "tf.keras",
        keras,
        backend=backend,
        models=Overlay("keras.models", keras.models, load_model=load_model),
        losses=Overlay("keras.losses", keras.losses, **habits.TF_KERAS_LOSSES),
        utils=Overlay("keras.utils", keras.utils, **modules.LOST_UTILS),
        wrappers=modules.WRAPPERS,
    )


def private_tf_keras(base: Overlay, whole_program: bool) -> Overlay:
    """Return the stand-in for `tensorflow.python.keras`: `tf.keras` with its inner modules."""
    backend = Overlay("keras.backend", base.backend, inner_backend)
    models = Overlay("keras.models", base.models, Input=keras.Input)
    inner = modules.inner_modules("tf.keras 1.15", backend, models)
    if whole_program:  # this module had the first optimisers, whose defaults differ
        inner["optimizers"] = Overlay("keras.optimizers", optimizer_v1, keras.optimizers)
    return Overlay("tf_keras.src", base, backend=backend, models=models, **inner)


def standalone_keras(base: Overlay, whole_program: bool) -> Overlay:
    """Return the stand-in for the package `keras`, given that for `tf.keras`."""
    backend = Overlay("keras.backend", base.backend, inner_backend, **old_backend.LOST_NAMES)
    vars(backend).update(
        resize_images=habits.resize_images, tensorflow_backend=backend, common=backend
    )
    module = partial(Overlay, K=backend, np=np, **modules.SERIALIZATION)
    layers = {"Input": keras.Input, "InputLayer": keras.layers.InputLayer}
    parts = {
        "backend": backend,
        "models": module("keras.models", base.models, **layers),
        "losses": module("keras.losses", keras.losses, **habits.LOSSES),
        "metrics": module("keras.metrics", keras.metrics, **habits.LOSSES),
        "optimizers": module("keras.optimizers", keras.optimizers, **OPTIMIZERS, **_BY_WORD),
        "callbacks": module("keras.callbacks", keras.callbacks, Progbar=keras.utils.Progbar),
    }
    inner = modules.inner_modules("Keras 2.2", backend, parts["models"])
    vars(parts["optimizers"]).update(
        Optimizer=optimizers.Optimizer,
        TFOptimizer=optimizer_v1.TFOptimizer,
        clip_norm=optimizers.clip_norm,
        interfaces=inner["legacy"].interfaces,
    )
    top = _Standalone(
        "keras", base, __version__=saving.VERSION, objectives=parts["losses"], **parts, **inner
    )
    old = Applications(top)
    # Runs that graphkit stored have the layers of tf-keras's applications.
    traced = Overlay("keras.applications", keras.applications, old)
    vars(top)["applications"] = old if whole_program else traced
    if whole_program:
        for name, names in _OF_WHOLE_PROGRAMS.items():
            vars(parts[name]).update(names)
    return top


def _taken(module: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names}


#: What a program that trains by itself finds in each module, in place of what a traced one does.
_OF_WHOLE_PROGRAMS: dict[str, dict[str, Any]] = {
    "backend": objectives.BACKEND | {"clear_session": old_backend.clear_session},
    "losses": objectives.BY_NAME | {"get": objectives.get_loss},
    "metrics": objectives.BY_NAME | {"get": objectives.get_metric},
    "callbacks": _taken(callbacks, "ModelCheckpoint", "EarlyStopping", "TensorBoard"),
    "optimizers": optimizers.CLASSES
    | optimizers.BY_WORD
    | _taken(optimizers, "get", "serialize", "deserialize"),
    "models": _taken(
        saving,
        "save_model",
        "load_model",
        "model_from_config",
        "model_from_json",
        "model_from_yaml",
    ),
}
