"""Standalone Keras seeded its ops from NumPy, so `np.random.seed` fixed a model's first weights."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tf_keras.api._v1 import keras
from tf_keras.src.backend import RandomGenerator
from tf_keras.src.engine.base_layer_v1 import Layer

from graphkit.tf1_shim.old_keras.patching import is_users, state, wrapping
from graphkit.tf1_shim.overlay import replaced

_SEEDS = 10_000_000


@contextmanager
def seeds_from_numpy() -> Iterator[None]:
    """Within the block, standalone initialisers and dropout that have no seed draw one."""
    usual = RandomGenerator.make_legacy_seed

    def make_seed(generator: Any) -> int | None:
        seed = usual(generator)
        return np.random.randint(_SEEDS) if seed is None and state.standalone else seed

    with (
        wrapping(Layer, {"add_weight": _add_weight}),
        replaced(RandomGenerator, {"make_legacy_seed": make_seed}),
    ):
        yield


def _add_weight(usual: Any, layer: Any, *arguments: Any, **named: Any) -> tf.Variable:
    initializer = keras.initializers.get(named.get("initializer"))
    if isinstance(initializer, tf.orthogonal_initializer):
        named["initializer"] = partial(_orthogonal, initializer.gain, initializer.seed)
    elif not is_users(initializer) and getattr(initializer, "seed", 0) is None:
        named["initializer"] = copy.copy(initializer)
        named["initializer"].seed = np.random.randint(_SEEDS)
    return usual(layer, *arguments, **named)


def _orthogonal(gain: float, seed: int | None, shape: Any, dtype: Any = None) -> np.ndarray:
    """Return `gain` times the singular vectors of a random matrix, from NumPy's own generator."""
    if seed is not None:
        np.random.seed(seed)
    *leading, columns = tf.TensorShape(shape).as_list()
    rows = math.prod(leading)
    left, _, right = np.linalg.svd(np.random.normal(size=(rows, columns)), full_matrices=False)
    return gain * (left if rows >= columns else right).reshape(*leading, columns)
