"""The colours of classes. Those that the data does not give are PASCAL VOC's."""

from collections.abc import Mapping, Sequence

import numpy as np


def _voc_palette() -> np.ndarray:
    """An index's bits are dealt to red, green and blue in turn, from the highest bit down."""
    indices = np.arange(256)[:, None]
    shares = [(indices >> (3 * turn + np.arange(3)) & 1) << (7 - turn) for turn in range(3)]
    return np.sum(shares, axis=0).astype(np.uint8)


#: [256, 3]. An ignored pixel's label, -1, picks the last: VOC's cream.
PALETTE = _voc_palette()


def palette(codes: Sequence[str]) -> np.ndarray:
    """`PALETTE`, with these colours, as #rrggbb, for the first classes."""
    colours = PALETTE.copy()
    for number, code in enumerate(codes):
        colours[number] = list(bytes.fromhex(code[1:]))
    return colours


def colour_codes(names: Sequence[str], own: Mapping[str, Sequence[int]]) -> tuple[str, ...]:
    """Each class's own colour, or else VOC's."""
    return tuple(
        f"#{bytes(own.get(name, PALETTE[n].tolist())).hex()}" for n, name in enumerate(names)
    )
