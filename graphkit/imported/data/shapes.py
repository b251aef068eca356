"""The shape that a field has over many examples, and how an example's array takes that shape."""

import math

from graphkit.data.batches import has_shape
from graphkit.graphdef.tensors import Shape

_EMPTY = (0,)  # an empty list, which cannot show the axes that its items would have


def common_shape(first: Shape, second: Shape) -> Shape | None:
    """Return the shape that has None wherever the two differ, or None if their ranks differ."""
    if len(first) == len(second):
        return tuple(a if a == b else None for a, b in zip(first, second, strict=True))
    if first and second and _EMPTY in (first, second):
        return (None, *max(first, second, key=len)[1:])
    return None


def widened(first: Shape, second: Shape) -> Shape:
    """Return `first`, with None for each size in which `second` shows that the examples differ."""
    return first if can_reshape(first, second) else common_shape(first, second) or first


def without_zeros(shape: Shape) -> Shape:
    """Return `shape` with None for each axis that was empty in all examples seen so far."""
    return tuple(size or None for size in shape)


def can_reshape(stored: Shape, wanted: Shape) -> bool:
    """Return whether `stored` reshapes to `wanted` without ambiguity.

    That holds if they differ only in axes of size 1, or if one is the other flattened. It never
    holds if either has an unknown size.
    """
    if None in (*stored, *wanted):
        return False
    long = [[size for size in shape if size not in (None, 1)] for shape in (stored, wanted)]
    if math.prod(long[0]) != math.prod(long[1]):
        return False
    return long[0] == long[1] or min(map(len, long)) == 1


def reshaped(stored: Shape, wanted: Shape) -> Shape | None:
    """Return the shape in which values of the shape `stored` are `wanted`, or None if none is.

    `wanted` may have varying axes, and the result has one only where `stored` does. If only the
    first axis varies, each row may be reshaped, or a flat list may be cut into rows.
    """
    if has_shape(stored, wanted):
        return stored
    if can_reshape(stored, wanted):
        return wanted
    if wanted[:1] != (None,) or None in (row := wanted[1:]):
        return None
    if stored and can_reshape(stored[1:], row):
        return (stored[0], *row)
    if stored == (None,):
        return wanted
    if len(stored) <= 1:
        count, rest = divmod(math.prod(stored), math.prod(row))  # type: ignore[arg-type]
        return None if rest else (count, *row)
    return None
