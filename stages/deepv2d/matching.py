"""Starting weights for the layers that compare two frames.

From random weights, such a layer spends thousands of steps finding out that it should subtract
one frame's features from the other's. A short run cannot spare them.
"""

from typing import Any

import numpy as np


class DifferenceInitializer:
    """For a kernel [*size, 2C, out] that reads one frame's C channels and then another's.

    Each output starts as a random mix of the first frame's channels, minus the same mix of the
    second frame's. Where the kernel has room, the second is read one pixel to a side.
    """

    _SIDES = ((0, 1), (1, 0), (0, -1), (-1, 0))

    def __init__(self) -> None:
        self.seed: int | None = None  # set by `model_scope`

    def __call__(self, shape: Any, dtype: Any = None, partition_info: Any = None) -> np.ndarray:
        *size, inputs, outputs = shape
        channels = inputs // 2
        mixes = np.random.default_rng(self.seed).normal(0, channels**-0.5, (outputs, channels))
        kernel = np.zeros(shape, np.float32)
        centre = np.array(size) // 2
        for output in range(outputs):
            if centre.all():  # opposite sides share a mix, so their difference tells a direction
                mix, side = mixes[output // len(self._SIDES)], self._SIDES[output % 4]
            else:
                mix, side = mixes[output], (0,) * len(size)
            kernel[tuple(centre)][:channels, output] = mix
            kernel[tuple(centre + side)][channels:, output] = -mix
        return kernel
