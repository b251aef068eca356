"""The colours of classes: the data's own, or else PASCAL VOC's."""

from collections.abc import Mapping, Sequence

import numpy as np


def _voc_palette() -> np.ndarray:
    """Return PASCAL VOC's colour map, [256, 3] uint8 RGB.

    An index's bits go to red, green and blue in turn, filling each from its highest bit down.
    """
    indices = np.arange(256)[:, None]
    shares = [(indices >> (3 * turn + np.arange(3)) & 1) << (7 - turn) for turn in range(3)]
    return np.sum(shares, axis=0).astype(np.uint8)


#: [256, 3] uint8 RGB. An ignored pixel's label, -1, indexes the last colour, VOC's cream.
PALETTE = _voc_palette()


def palette(codes: Sequence[str]) -> np.ndarray:
    """Return a copy of `PALETTE` whose first rows are the colours `codes`, given as #rrggbb.

    The result is [256, 3] uint8 RGB, indexed by class number.
    """
    colours = PALETTE.copy()
    for number, code in enumerate(codes):
        colours[number] = list(bytes.fromhex(code[1:]))
    return colours


def colour_codes(names: Sequence[str], own: Mapping[str, Sequence[int]]) -> tuple[str, ...]:
    """Return #rrggbb for each class in `names`: its RGB in `own`, or else VOC's for its number.

    `own` maps a class's name to (red, green, blue) in 0-255. A class's number is its place in
    `names`.
    """
    return tuple(
        f"#{bytes(own.get(name, PALETTE[n].tolist())).hex()}" for n, name in enumerate(names)
    )
