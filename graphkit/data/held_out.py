"""The rule by which data without a validation split gets one.

Examples are held out in blocks, since neighbours resemble each other, and the blocks are spread
over the data, since it may be sorted. A block is the end of an interval, and intervals are counted
from itertools import compress
from the first example. So examples that are appended later never put a trained one into a block.
"""

import math
import zlib
from collections.abc import Sequence
from itertools import compress
from typing import Literal, TypeVar, cast

import numpy as np

S = TypeVar("S", bound=Sequence[object])
T = TypeVar("T")
#: `data.split_block`: the usual length of a held-out block, or "tail" for one block at the end.
Block = int | Literal["tail"]

_BLOCK_LENGTHS = (5, 100)
#: A group that has more of its class than this share is cut, or one side would get too little.
LARGEST_WHOLE_GROUP = 0.4


def hold_out(
    items: S,
    share: float = 0.2,
    *,
    nearest: bool = False,
    fewest_kept: int = 1,
    fewest_held: int = 1,
) -> tuple[S, S]:
    """Split `items`, and return the head to train on and the tail to validate on.

    That suits the frames of one recording. The tail's length is `share` of the whole, rounded down;
    or with `nearest`, rounded to the nearest but at least 1. If the head would be shorter than
    `fewest_kept` or the tail than `fewest_held`, the tail is empty.
    """
    held = max(round(share * len(items)), 1) if nearest else int(share * len(items))
    kept = len(items) - held
    cut = kept if kept >= fewest_kept and held >= fewest_held else len(items)
    return cast(S, items[:cut]), cast(S, items[cut:])


def block_length(count: int, share: float = 0.2) -> int:
    """Return the length of the blocks in which to hold out `share` of `count` examples.

    Longer blocks have fewer neighbours in training, and shorter ones cover the data better. The
    square root lets both improve as the data grows.
    """
    shortest, longest = _BLOCK_LENGTHS
    return min(max(round(math.sqrt(2 * share * count)), shortest), longest)


def choose_held_out(
    count: int,
    block: Block,
    share: float = 0.2,
    *,
    classes: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    nearest: bool = False,
) -> np.ndarray:
    """Return a bool array [count] that is true for the `share` of examples to validate on.

    `classes` [count] gives each example a number, and each class is then split on its own. Examples
    of one class that have the same number in `groups` [count], such as the frames of a clip, stay
    on one side, wherever they lie; but the block "tail" ignores them. `nearest` is as for
    `hold_out`, and applies to data that is too short for two blocks.
    """
    groups = None if block == "tail" else groups
    if classes is None:
        return _in_groups(_in_blocks(count, block, share, nearest), groups)
    held, owed = np.zeros(count, bool), 0.0
    by_class = np.argsort(classes, kind="stable")
    for rows in np.split(by_class, np.flatnonzero(np.diff(classes[by_class])) + 1):
        own = _in_blocks(len(rows), block, share)
        if not own.any() and block != "tail":  # classes too small for a share take turns
            owed += share * len(rows)
            if owed >= 1 and len(rows) > 1:
                own[-1], owed = True, owed - 1
        held[rows] = _in_groups(own, None if groups is None else groups[rows])
    return held


def divided(items: Sequence[T], held: np.ndarray) -> tuple[list[T], list[T]]:
    """Return the `items` to train on and those to validate on, for which `held` is true."""
    return list(compress(items, ~held)), list(compress(items, held))


def _in_blocks(count: int, block: Block, share: float, nearest: bool = False) -> np.ndarray:
    """Return a bool array [count] that is true for the last `share` of each interval."""
    held, start = np.zeros(count, bool), 0
    while start < count:
        length = count
        if block != "tail":
            # Equal intervals could keep step with the data, such as shards that are each sorted.
            stretch = 0.7 + 0.6 * zlib.crc32(b"%d" % start) / 2**32 if start else 1
            length = round(max(round(block * stretch), 1) / share)
        stop = min(start + length, count)
        _, tail = hold_out(range(start, stop), share, nearest=nearest and not start)
        held[tail.start : tail.stop] = True
        start = stop
    return held


def _in_groups(held: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return `held` [N], adjusted so that examples with one number in `groups` [N] share a side.

    The groups are laid end to end in the order of their first examples. Each is held out if that
    keeps the count so far closer to that of `held`. If none is, `held` is returned as it is.
    """
    if groups is None or not held.any():
        return held
    _, first, inverse, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    order = np.argsort(first[inverse], kind="stable")
    due, whole = np.cumsum(held), np.zeros_like(held)
    start = taken = 0
    for size in sizes[np.argsort(first)].tolist():
        stop = start + size
        rows = order[start:stop]
        is_cut = size > LARGEST_WHOLE_GROUP * len(held)
        whole[rows] = held[start:stop] if is_cut else 2 * (due[stop - 1] - taken) >= size
        start, taken = stop, taken + int(whole[rows].sum())
    return whole if whole.any() else held
