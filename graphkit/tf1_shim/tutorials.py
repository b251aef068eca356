"""`tensorflow.examples`, of which programs use the MNIST reader."""

from graphkit.tf1_shim.contrib._packages import GONE
from graphkit.tf1_shim.contrib.learn import mnist
from graphkit.tf1_shim.overlay import Overlay


def examples() -> Overlay:
    """Return the module `tensorflow.examples`."""
    path = ["tensorflow", "examples", "tutorials", "mnist", "input_data"]
    module = Overlay(".".join(path), mnist, lacking=GONE)
    while len(path) > 2:
        name = path.pop()
        module = Overlay(".".join(path), lacking=GONE, **{name: module})
    return module
