"""What arrays and scalars could do in NumPy 1."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import block as _block

_MOST_AXES = 32


def itemset(self: Any, *index_and_value: Any) -> None:
    """A single integer indexes the flattened array."""
    *index, value = index_and_value
    if len(index) > 1:
        self[tuple(index)] = value
    elif index and isinstance(index[0], tuple):
        self[index[0]] = value
    elif index:
        self.flat[index[0]] = value
    else:
        self.item()  # raises unless there is exactly one element
        self.flat[0] = value


def newbyteorder(self: Any, new_order: Any = "S") -> Any:
    return np.asarray(self).view(self.dtype.newbyteorder(new_order))[()]


def tostring(self: Any, order: str = "C") -> bytes:
    return self.tobytes(order)


def widened(self: Any, operand: Any) -> Any:
    """An integer array grew until it could hold `operand`, and a scalar always grew to 64 bits."""
    if self.dtype.kind not in "iu" or self.itemsize == 8 or not isinstance(operand, int):
        return self
    if np.iinfo(self.dtype).min <= operand <= np.iinfo(self.dtype).max:
        return self  # today's NumPy has a result for this, which a stage may rely on
    if self.ndim == 0:
        return self.astype(np.int64)
    needed = np.min_scalar_type(operand if self.dtype.kind == "u" else min(operand, -operand - 1))
    return self.astype(np.promote_types(self.dtype, needed), copy=False)


class ListIndexer:
    """Indexes an array as NumPy 1 did, where `a[[rows, columns]]` meant `a[rows, columns]`.

    Today the same words pick along the first axis only.
    """

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        return self._array[_as_index(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._array[_as_index(key)] = value


def _as_index(key: Any) -> Any:
    """Return a short list as a tuple, unless all its elements are single numbers."""
    if not isinstance(key, list) or len(key) >= _MOST_AXES:
        return key
    kinds = (list, tuple, range, slice, np.ndarray, type(None), type(...))
    return tuple(key) if any(isinstance(k, kinds) or np.ndim(k) for k in key) else key


class _Arrays(tuple[Any, ...]):
    """The results of a function such as `np.meshgrid`, which can be joined with a list.

    They were a list, but as an index a list has lost its old meaning, and a tuple still has it.
    """

    def __add__(self, other: Any) -> Any:
        return [*self, *other] if isinstance(other, list) else tuple(self) + other

    def __radd__(self, other: Any) -> Any:
        return [*other, *self] if isinstance(other, list) else other + tuple(self)


def giving_arrays(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Call a function that gave a list of arrays, and gives a tuple today."""
    result = function(*arguments, **options)
    return _Arrays(result) if isinstance(result, tuple) else result


def block(arrays: Any) -> Any:
    """The results of `np.meshgrid` and its like count as a level of lists."""

    def as_lists(value: Any) -> Any:
        return [as_lists(each) for each in value] if isinstance(value, list | _Arrays) else value

    return _block(as_lists(arrays))


ptp = np.ptp
