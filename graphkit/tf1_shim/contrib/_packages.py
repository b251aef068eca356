"""Putting a package of `tf.contrib` together, with the inner paths that programs import from."""

from collections.abc import Iterable
from typing import Any

from graphkit.tf1_shim.overlay import Overlay

GONE = "is gone from TensorFlow, and graphkit has no stand-in. Replace it with other ops."


def package(title: str, /, *bases: Any, inner: Iterable[str] = (), **names: Any) -> Overlay:
    """Return the module `tf.contrib.{title}`, which holds `names` and the attributes of `bases`.

    `inner` has dotted paths below it, such as "python.ops.rnn_cell". Each module on such a path
    holds the same names as the package.
    """
    own = Overlay(f"tf.contrib.{title}", *bases, **names)
    top = Overlay(own.__name__, own, lacking=GONE)
    for path in inner:
        parent = top
        for part in path.split("."):
            below = Overlay(f"{parent.__name__}.{part}", own, lacking=GONE)
            parent = vars(parent).setdefault(part, below)
    return top
