"""`tf.contrib.tensorboard`: the projector of embeddings, from TensorBoard itself."""

from importlib import import_module
from importlib.util import find_spec

from graphkit.tf1_shim.contrib._packages import package
from graphkit.tf1_shim.overlay import Overlay


def stand_in() -> Overlay:
    if not find_spec("tensorboard"):
        lacking = "needs TensorBoard. Add it with: pip install tensorboard"
        return Overlay("tf.contrib.tensorboard", lacking=lacking)
    projector = import_module("tensorboard.plugins.projector")
    return package("tensorboard", plugins=package("tensorboard.plugins", projector=projector))
