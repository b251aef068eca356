"""Starting weights for the layers that compare two frames (`model.matching_init`).

From random weights, a network spends thousands of steps finding out that it should subtract one
frame's features from the other's, and its ReLUs may die meanwhile. A short run cannot spare them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np


class _Initializer(ABC):
    """A TensorFlow initializer whose values are computed in NumPy."""

    def __init__(self) -> None:
        self.seed: int | None = None  # set by `model_scope`

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> np.ndarray:
        return self.kernel(list(shape), np.random.default_rng(self.seed)).astype(np.float32)

    @abstractmethod
    def kernel(self, shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        """Return the initial values of a kernel of `shape`."""


class Difference(_Initializer):
    """An initializer for a kernel [*size, 2C, out] over two frames' C channels each.

    Each output is a random mix of the first frame's channels, minus the same mix of the second
    frame's. Where the kernel has room, the second is read one pixel to a side.
    """

    _SIDES = ((0, 1), (1, 0), (0, -1), (-1, 0))

    def kernel(self, shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        *size, inputs, outputs = shape
        channels, centre = inputs // 2, np.array(size) // 2
        sides = self._SIDES if centre.all() else [(0,) * len(size)]
        mixes = rng.normal(0, channels**-0.5, (outputs, channels))
        kernel = np.zeros(shape)
        for output in range(outputs):
            # Opposite sides share a mix, so that comparing them tells a direction.
            mix, side = divmod(output, len(sides))
            kernel[tuple(centre)][:channels, output] = mixes[mix]
            kernel[tuple(centre + sides[side])][channels:, output] = -mixes[mix]
        return kernel


class PassThrough(_Initializer):
    """An initializer for a 2-D kernel that copies the last input channels, plus faint noise.

    The copy is filtered by `taps` along each spatial axis.
    """

    def __init__(self, taps: Sequence[float] = (1.0,)) -> None:
        super().__init__()
        self._taps = taps

    def kernel(self, shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        size, _, inputs, outputs = shape
        profile = np.pad(self._taps, (size - len(self._taps)) // 2)
        identity = np.eye(inputs, outputs, outputs - inputs)
        noise = rng.normal(0, 0.25 / (size * inputs**0.5), shape)
        return noise + np.outer(profile, profile)[..., None, None] * identity
