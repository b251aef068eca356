"""Standalone Keras's optimisers for whole programs. tf-keras still has their update rules."""

from collections.abc import Sequence
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.api._v1 import keras
from tf_keras.src.optimizers import optimizer_v1

from graphkit.tf1_shim.old_keras.arguments import legacy_get_updates_support, renamed
from graphkit.tf1_shim.overlay import replaced


def clipped_gradients(
    loss: tf.Tensor, params: Sequence[tf.Variable], norm: float | None, limit: float | None
) -> list[tf.Tensor]:
    """Return dense gradients, clipped to the global `norm` and then to within `limit` of zero."""
    gradients = tf.gradients(loss, params)
    if None in gradients:
        raise ValueError(f"The loss has no gradient for {params[gradients.index(None)].name}.")
    gradients = list(map(tf.convert_to_tensor, gradients))
    if norm:
        gradients, _ = tf.clip_by_global_norm(gradients, norm)
    if limit:
        gradients = [tf.clip_by_value(gradient, -limit, limit) for gradient in gradients]
    return gradients


def clip_norm(g: tf.Tensor, c: float, n: tf.Tensor) -> tf.Tensor:
    """Scale the gradient `g` down by `c / n`, if the norm `n` is above the positive limit `c`."""
    return tf.convert_to_tensor(g) * (c / tf.maximum(n, c)) if c > 0 else g


class Optimizer(optimizer_v1.Optimizer):
    """The base of users' optimisers, which define `get_updates(loss, params)`."""

    def get_gradients(self, loss: tf.Tensor, params: Sequence[tf.Variable]) -> list[tf.Tensor]:
        norm, limit = getattr(self, "clipnorm", None), getattr(self, "clipvalue", None)
        return clipped_gradients(loss, params, norm, limit) if params else []


class _BuiltIn:
    """A mixin for tf-keras's first optimisers, which adds Keras 2.3's name for the rate."""

    def __init__(self, *values: Any, **named: Any) -> None:
        super().__init__(*values, **renamed(named, {"learning_rate": "lr"}))

    @property
    def learning_rate(self) -> Any:
        return self.lr

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        self.lr = rate

    @legacy_get_updates_support
    def get_updates(self: Any, loss: tf.Tensor, params: Sequence[tf.Variable]) -> list[Any]:
        """Return the updates of one step.

        Keras 2.2 read its count of steps in a race with the increment, which won in most steps on
        a CPU. Here it always wins: the first step decays the rate once, and Adam's `t` starts at 2.
        """
        gradients, slots = self.get_gradients(loss, params), self._create_all_weights(params)
        count = tf.assign_add(self.iterations, 1)
        # The base class increments this copy once more. It is no part of any checkpoint.
        copy = tf.Variable(0, dtype=tf.int64, trainable=False, collections=[], use_resource=True)
        fixed = {
            "iterations": copy,
            "get_gradients": lambda *_: gradients,
            "_create_all_weights": lambda _: slots,
        }
        if getattr(self, "initial_decay", 0):
            rate = self.lr / (1 + self.decay * tf.cast(count, self.decay.dtype))
            fixed |= {"lr": rate, "initial_decay": 0}
        base: Any = super()
        with replaced(self, fixed), tf.control_dependencies([copy.assign(count)]):
            return base.get_updates(loss, params)


class Nadam(_BuiltIn, optimizer_v1.Nadam, Optimizer):
    def _create_all_weights(self, params: Sequence[tf.Variable]) -> Any:
        slots = super()._create_all_weights(params)
        self.weights.remove(self.m_schedule)  # Keras 2.2's files do not hold it
        return slots


CLASSES: dict[str, Any] = {"Nadam": Nadam} | {
    name: type(name, (_BuiltIn, getattr(optimizer_v1, name), Optimizer), {"__module__": __name__})
    for name in ("SGD", "RMSprop", "Adagrad", "Adadelta", "Adam", "Adamax")
}
BY_WORD = {name.lower(): kind for name, kind in CLASSES.items()}


def serialize(optimizer: Any) -> dict[str, Any]:
    return {"class_name": type(optimizer).__name__, "config": optimizer.get_config()}


def deserialize(config: dict[str, Any], custom_objects: Any = None) -> Any:
    name, known = config["class_name"], keras.utils.get_custom_objects() | (custom_objects or {})
    kind = known.get(name) or BY_WORD.get(name.lower()) or keras.utils.get_registered_object(name)
    if kind is None:
        raise ValueError(f"The optimiser {name!r} is unknown. Pass its class in custom_objects.")
    settings = config["config"]
    if "name" in settings:  # from `tf.keras`, whose optimisers have more settings
        return keras.optimizers.deserialize(config, custom_objects, use_legacy_optimizer=True)
    return kind.from_config(settings)


def get(identifier: Any) -> Any:
    """Return the optimiser for a name, a configuration, or an optimiser of any kind."""
    if isinstance(identifier, str):
        identifier = {"class_name": identifier, "config": {}}
    if isinstance(identifier, dict):
        return deserialize(identifier)
    return keras.optimizers.get(identifier)
