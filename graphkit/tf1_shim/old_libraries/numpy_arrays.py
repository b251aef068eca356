"""What arrays and scalars could do in NumPy 1."""

from typing import Any

import numpy as np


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
    if self.ndim == 0:
        return self.astype(np.int64)
    needed = np.min_scalar_type(operand if self.dtype.kind == "u" else min(operand, -operand - 1))
    return self.astype(np.promote_types(self.dtype, needed), copy=False)


ptp = np.ptp
