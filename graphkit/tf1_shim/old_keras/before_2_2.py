"""The masks of `TimeDistributed` in Keras 2.0 and 2.1.

Keras 2.2 made that wrapper exchange masks with the layer inside it, which broke many hierarchical
models. It also removed `Merge`, so a program that imports that was written for the earlier rule.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tf_keras.api._v1 import keras

from graphkit.notices import warn
from graphkit.tf1_shim.old_keras.patching import wrapping
from graphkit.tf1_shim.stand_ins import missing_imports


@contextmanager
def masks_before_2_2() -> Iterator[None]:
    """Within the block, `TimeDistributed` has the earlier rule if the program imports `Merge`."""
    with wrapping(keras.layers.TimeDistributed, {"call": _call, "compute_mask": _compute_mask}):
        yield


def _imports_merge() -> bool:
    return any(name.startswith("keras.") and name.endswith(".Merge") for name in missing_imports)


def _call(usual: Any, layer: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    """The inner layer got no mask."""
    return usual(layer, inputs, training, None if _imports_merge() else mask)


def _compute_mask(usual: Any, layer: Any, inputs: Any, mask: Any = None) -> Any:
    """The input's mask was passed on, whatever mask the inner layer made."""
    if not _imports_merge():
        return usual(layer, inputs, mask)
    warn("The program imports Merge, so TimeDistributed treats masks as before Keras 2.2.")
    return mask
