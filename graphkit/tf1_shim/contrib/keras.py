"""`tf.contrib.keras`."""

from tf_keras.api._v1 import keras

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    return package("keras", keras, inner=["api.keras"])
