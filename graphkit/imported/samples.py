"""Pictures of what a user's model makes, such as a GAN's samples, for the report."""

import numpy as np

from graphkit.data.dataset import Arrays
from graphkit.formats.captions import enlarged
from graphkit.graphdef.tensors import Shape

#: The examples that are shown, side by side.
SHOWN = 8
_LEAST_SIDE = 8  # pixels; anything smaller is more likely a feature map


def is_picture(shape: Shape | None) -> bool:
    """Return whether a batch of this shape may hold grey or colour pictures, [B, H, W, 1 or 3]."""
    if shape is None or len(shape) != 4:
        return False
    return shape[3] in (1, 3) and all(side is None or side >= _LEAST_SIDE for side in shape[1:3])


def picture_rows(batches: Arrays) -> list[Arrays]:
    """Return a row for each of `batches` that holds pictures, with the first few as uint8 RGB.

    Levels are taken to run from 0 to 1, -1 to 1 or 0 to 255, whichever is the first to hold them,
    and otherwise from their least to their greatest.
    """
    rows: list[Arrays] = []
    for name, batch in batches.items():
        if not is_picture(batch.shape) or not batch.size or batch.dtype.kind not in "fuib":
            continue
        strip = np.nan_to_num(np.hstack(list(batch[:SHOWN])).astype(np.float32))
        least, most = strip.min(), strip.max()
        ranges = [(0, 1), (-1, 1), (0, 255), (least, most)]
        low, high = next((low, high) for low, high in ranges if low <= least and most <= high)
        levels = np.round((strip - low) / ((high - low) or 1) * 255).astype(np.uint8)
        rows.append({name: enlarged(np.broadcast_to(levels, (*levels.shape[:2], 3)))})
    return rows
