"""Where a whole program's `tf.keras` 1.15 trained and saved otherwise than tf-keras does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow.compat.v1 as tf
from tf_keras.api._v1 import keras
from tf_keras.src import backend
from tf_keras.src.saving import saving_lib
from tf_keras.src.utils import losses_utils

from graphkit.tf1_shim.overlay import replaced


@contextmanager
def tf_keras_1_15() -> Iterator[None]:
    """Within the block, `.keras` files are HDF5, and a `Lambda` owns the variables that it makes.

    Also, the steps that a mask hides count as zeros in the mean of a loss.
    """
    check = keras.layers.Lambda._check_variables

    def adopt(layer: Any, created: Sequence[tf.Variable], accessed: Any) -> None:
        # A second call would have reused them, so that one is left for `check` to refuse.
        for variable in () if layer.weights else created:
            own = layer._trainable_weights if variable.trainable else layer._non_trainable_weights
            own.append(variable)
            backend.track_variable(variable)
        check(layer, created, accessed)

    def masked(losses: tf.Tensor, weights: Any, mask: Any, reduction: str) -> Any:
        return losses_utils.apply_mask(losses, weights, mask)

    with (
        replaced(keras.layers.Lambda, {"_check_variables": adopt}),
        replaced(losses_utils, {"apply_valid_mask": masked}),
        replaced(saving_lib, {"saving_v3_enabled": lambda: False}),
    ):
        yield
