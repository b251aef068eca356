"""The dtypes that NumPy 1 chose for arithmetic with a scalar.

Between two scalars, a Python number counted as 64 bits wide: `np.uint8(200) + 100` was 300, and a
sum of float32 losses that started from 0 was a float64. Beside an array, only a scalar's value
counted: a float32 array divided by `np.sqrt(2)` stayed float32. Today's NumPy has no switch for
this, so rewritten files pass their operands through here.

NumPy is not imported: a program may set variables such as OMP_NUM_THREADS before its own import.
"""

import functools
import sys

# Rewritten code names these. They are written in C, so errors and warnings have the user's line.
from operator import add, floordiv, lshift, mod, mul, pow, sub, truediv  # noqa: F401
from typing import Any

_PYTHON = {bool: "?", int: "i8", float: "f8", complex: "c16"}
#: Rewritten code tests with these two. A program may have a variable called `type`.
type_of, PLAIN = type, frozenset([*_PYTHON, str, list, tuple])
_CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 2}


def operands(left: Any, right: Any) -> tuple[Any, Any]:
    """Return the operands in types for which today's NumPy gives the dtype that NumPy 1 gave."""
    first: type = type(left)
    second: type = type(right)
    if (first in _PYTHON and second in _PYTHON) or not _is_numpy_pair(first, second):
        return left, right
    np = sys.modules["numpy"]
    dtypes = [_dtype(left), _dtype(right)]
    if dtypes[0] is None or dtypes[1] is None:
        return left, right
    are_arrays = bool(getattr(left, "ndim", 0)), bool(getattr(right, "ndim", 0))
    if all(are_arrays):
        return left, right
    if not any(are_arrays):
        kind = np.promote_types(*dtypes).type
        return kind(left), kind(right)
    if are_arrays[0]:
        return _beside_array(left, right, dtypes[1])
    return _beside_array(right, left, dtypes[0])[::-1]


def right_operand(left: Any, right: Any) -> Any:
    """Return what to use for `right` in a statement such as `left += right`."""
    return right if type(left) in _PYTHON and type(right) in _PYTHON else operands(left, right)[1]


@functools.lru_cache(4096)
def _is_numpy_pair(*kinds: type) -> bool:
    """Return whether the types are NumPy's or Python's numbers, and one at least is NumPy's."""
    others = [kind for kind in kinds if kind not in _PYTHON]
    np = sys.modules.get("numpy")
    if np is None or not others:
        return False
    return all(issubclass(kind, np.ndarray | np.number | np.bool_) for kind in others)


def _dtype(value: Any) -> Any:
    """Return the dtype of a number or of an array of numbers, and None for anything else."""
    if type(value) not in _PYTHON:
        is_masked_scalar = not value.ndim and hasattr(value, "mask")
        return value.dtype if value.dtype.kind in _CATEGORY and not is_masked_scalar else None
    if type(value) is int and not -(2**63) <= value < 2**63:
        return None
    return sys.modules["numpy"].dtype(_PYTHON[type(value)])


def _beside_array(array: Any, scalar: Any, scalar_dtype: Any) -> tuple[Any, Any]:
    np = sys.modules["numpy"]
    if _CATEGORY[scalar_dtype.kind] <= _CATEGORY[array.dtype.kind]:
        scalar_dtype = np.min_scalar_type(scalar)
        if scalar_dtype.kind == "u" and array.dtype.kind == "i":
            scalar_dtype = np.min_scalar_type(-int(scalar) - 1)
    dtype = np.promote_types(array.dtype, scalar_dtype)
    if dtype == array.dtype and type(scalar) in _PYTHON:
        return array, scalar  # so that `array ** 2` keeps its shortcut
    return array, dtype.type(scalar)
