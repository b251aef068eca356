"""Reading a pickle of lists, numbers and NumPy arrays without calling anything that it names.

Even NumPy's own constructors are unsafe here: they would build an array of objects, which are
pointers, from the file's bytes.
"""

import pickle
import re
from typing import IO, Any

import numpy as np


class _Type:
    """A stand-in for `numpy.dtype` that accepts numeric types only."""

    def __init__(self, code: str, *flags: object) -> None:
        if not re.fullmatch(r"[biuf][1248]", code):
            raise pickle.UnpicklingError(f"it has an array of type {code}, not of numbers")
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = ">" if state[1] == ">" else "<"


class _Array:
    """A stand-in for `numpy.ndarray`. `numpy.asarray` gives its values."""

    def __init__(self, *placeholders: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, is_by_column, content = state[-4:]
        self.values = _values(content, kind, shape, "F" if is_by_column else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.values, dtype)


def _values(content: Any, kind: _Type, shape: Any = (), order: Any = "C") -> np.ndarray:
    """Decode the raw bytes `content` as an array of type `kind`.

    `content` may be a str, as Python 2's bytes are when read as Latin-1. `shape` is the result's
    tuple of sizes, and `order` is "C" for row-major bytes or "F" for column-major ones.
    """
    if isinstance(content, str):  # Python 2's bytes
        content = content.encode("latin-1")
    return np.frombuffer(content, kind.byte_order + kind.code).reshape(shape, order=order)


class _Unpickler(pickle.Unpickler):
    _STAND_INS: dict[str, Any] = {
        "dtype": _Type,
        "ndarray": _Array,
        "_reconstruct": _Array,
        "_frombuffer": _values,
        "scalar": lambda kind, content: _values(content, kind).item(),
    }

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in self._STAND_INS:
            return self._STAND_INS[name]
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, encoding: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is no array")


def load_arrays(file: IO[bytes]) -> Any:
    """Unpickle `file` safely. Pass each array in the result to `numpy.asarray` before use.

    The result is whatever was pickled: arrays and plain values, perhaps in lists, tuples or dicts.
    Raises `pickle.UnpicklingError` if the pickle names any class or function but an array's.
    """
    try:
        return _Unpickler(file, encoding="latin-1").load()
    except (AttributeError, IndexError, KeyError) as error:
        raise pickle.UnpicklingError(f"it is damaged ({error})") from None
