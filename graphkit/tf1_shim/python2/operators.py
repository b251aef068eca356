"""Python 2's division, and its comparison of anything with anything."""

import operator
from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from graphkit.tf1_shim.old_libraries.promotion import operands, right_operand
from graphkit.tf1_shim.python2.strings import as_bytes, as_text

_NUMBERS = (int, float)
_NUMPY = (np.ndarray, np.generic)
_INTEGRAL = (int, list, tuple, range, *_NUMPY)


def _are_integers(left: Any, right: Any) -> bool:
    """Return whether `/` floors. It did not for pandas, whose types are left out."""
    if isinstance(left, _NUMPY) or isinstance(right, _NUMPY):
        return all(
            isinstance(value, int)
            or (isinstance(value, _INTEGRAL) and np.asarray(value).dtype.kind in "biu")
            for value in (left, right)
        )
    return isinstance(left, int) and isinstance(right, int)


def divide(left: Any, right: Any) -> Any:
    """Act as `left / right`. Tensors, variables and dimensions still have their `__div__`."""
    if type(left) in _NUMBERS and type(right) in _NUMBERS:
        return left // right if type(left) is type(right) is int else left / right
    for name, owner, other in (("__div__", left, right), ("__rdiv__", right, left)):
        if hasattr(type(owner), name):
            result = getattr(owner, name)(other)
            if result is not NotImplemented:
                return result
    left, right = operands(left, right)
    return left // right if _are_integers(left, right) else left / right


def numpy_divide(left: Any, right: Any, *arguments: Any, **options: Any) -> Any:
    """Act as `np.divide`, which floored integers even after `from __future__ import division`."""
    floors = _are_integers(*(np.asarray(v) if type(v) in _INTEGRAL else v for v in (left, right)))
    function = np.floor_divide if floors else np.true_divide
    return function(*operands(left, right), *arguments, **options)


def divide_in_place(left: Any, right: Any) -> Any:
    """Return what `left /= right` assigns."""
    if hasattr(type(left), "__idiv__"):
        return left.__idiv__(right)
    if type(left) in _NUMBERS or hasattr(type(left), "__div__") or hasattr(type(right), "__rdiv__"):
        return divide(left, right)
    right = right_operand(left, right)
    return (operator.ifloordiv if _are_integers(left, right) else operator.itruediv)(left, right)


class _Dividend:
    def __init__(self, value: Any) -> None:
        self._value = value

    def __itruediv__(self, divisor: Any) -> Any:
        return divide_in_place(self._value, divisor)


class Dividing:
    """Stands for `owner` in `owner[key] /= x` and `owner.name /= x`, which evaluate it once."""

    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "owner", owner)

    def __getattribute__(self, name: str) -> _Dividend:
        return _Dividend(getattr(object.__getattribute__(self, "owner"), name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "owner"), name, value)

    def __getitem__(self, key: Any) -> _Dividend:
        return _Dividend(object.__getattribute__(self, "owner")[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        object.__getattribute__(self, "owner")[key] = value


def _holds_bytes(value: Any) -> bool:
    """Return whether `value` is bytes, or an array of them, judging by its first element."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "SO" and value.size:
        value = value.flat[0]
    return isinstance(value, bytes)


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    """Return the operands, with a str as bytes if the other is bytes."""
    if _holds_bytes(left) or _holds_bytes(right):
        return as_bytes(left), as_bytes(right)
    return left, right


def equal(left: Any, right: Any) -> Any:
    """Act as `left == right`."""
    if type(left) is not type(right) and (isinstance(left, str) or isinstance(right, str)):
        left, right = _alike(left, right)
    return left == right


def not_equal(left: Any, right: Any) -> Any:
    """Act as `left != right`."""
    if type(left) is not type(right) and (isinstance(left, str) or isinstance(right, str)):
        left, right = _alike(left, right)
    return left != right


def is_in(item: Any, container: Any) -> bool:
    """Act as `item in container`."""
    if isinstance(item, str):
        if isinstance(container, bytes) or _has_bytes_first(container):
            return as_bytes(item) in container or (
                not isinstance(container, bytes) and item in container
            )
    elif isinstance(item, bytes):
        if isinstance(container, str):
            return as_text(item) in container
        if isinstance(container, dict | set | frozenset | list | tuple):
            return item in container or as_text(item) in container
    return item in container


def _has_bytes_first(container: Any) -> bool:
    if type(container) in (dict, set, list, tuple):
        for first in container:
            return isinstance(first, bytes)
    return False


def get(mapping: dict[Any, Any], key: Any, default: Any = None) -> Any:
    """Act as a dict's method `get`."""
    if key in mapping:
        return mapping[key]
    if isinstance(key, bytes):
        return mapping.get(as_text(key), default)
    return mapping.get(as_bytes(key), default) if _has_bytes_first(mapping) else default


def is_unordered(error: TypeError) -> bool:
    """Return whether `error` says that two types have no order."""
    return "not supported between instances of" in str(error)


def cmp(left: Any, right: Any) -> int:
    """Return -1, 0 or 1. None is least, then come numbers, then other types by their names."""
    if left is right:
        return 0
    if hasattr(type(left), "__cmp__") and (order := left.__cmp__(right)) is not NotImplemented:
        return int(order > 0) - int(order < 0)
    try:
        return 0 if left == right else -1 if left < right else 1
    except TypeError as error:
        if not is_unordered(error):
            raise
        return _order_of_unordered(left, right, error)


def _order_of_unordered(left: Any, right: Any, error: TypeError) -> int:
    def rank(value: Any) -> tuple[int, str]:
        if value is None or isinstance(value, Number | np.bool_):
            return int(value is not None), ""
        kinds = [kind.__name__ for kind in (list, tuple, dict) if isinstance(value, kind)]
        return 2, "str" if isinstance(value, str | bytes) else [*kinds, type(value).__name__][0]

    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        raise error
    if any(hasattr(type(value), "__array__") and rank(value)[0] == 2 for value in (left, right)):
        raise error
    if rank(left) != rank(right):
        return -1 if rank(left) < rank(right) else 1
    if isinstance(left, str | bytes):
        return cmp(as_bytes(left), as_bytes(right))
    if isinstance(left, list | tuple):
        return next(filter(None, map(cmp, left, right)), cmp(len(left), len(right)))
    if isinstance(left, dict):
        return cmp(len(left), len(right)) or cmp(_differing(left, right), _differing(right, left))
    if isinstance(left, Number):
        raise error  # complex numbers had no order either
    return cmp(id(left), id(right))


def _differing(mapping: dict[Any, Any], other: dict[Any, Any]) -> list[Any]:
    """Return the least item of `mapping` that `other` lacks, in a list, or an empty list."""
    return sorted(item for item in mapping.items() if item not in other.items())[:1]


def _ordering(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def ordered(left: Any, right: Any) -> Any:
        try:
            return compare(left, right)
        except TypeError as error:
            if not is_unordered(error):
                raise
            return compare(_order_of_unordered(left, right, error), 0)

    return ordered


less, less_equal = _ordering(operator.lt), _ordering(operator.le)
greater, greater_equal = _ordering(operator.gt), _ordering(operator.ge)
