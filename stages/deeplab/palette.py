"""PASCAL VOC's class colours."""

import numpy as np


def _voc_palette() -> np.ndarray:
    """An index's bits are dealt to red, green and blue in turn, from the highest bit down."""
    indices = np.arange(256)[:, None]
    shares = [(indices >> (3 * turn + np.arange(3)) & 1) << (7 - turn) for turn in range(3)]
    return np.sum(shares, axis=0).astype(np.uint8)


#: [256, 3]. An ignored pixel's label, -1, picks the last: VOC's cream.
PALETTE = _voc_palette()


def overlay(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return image // 2 + PALETTE[labels] // 2
