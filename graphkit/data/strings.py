"""Arrays of strings. A field of the type "string" is an object array of `bytes`."""

from typing import Any

import numpy as np

from graphkit.errors import InputError

STRING = "string"


def as_strings(values: Any, owner: str) -> np.ndarray:
    """Return `values` as an object array of bytes of the same shape. Text is encoded as UTF-8.

    `values` is a string, nested lists of them, or an array. Anything else in it raises InputError,
    whose message calls the values `owner`.
    """
    # NumPy's own string types would drop the zero bytes at the end of a Python string.
    strings = np.array(values, object, order="C")
    flat = strings.reshape(-1)
    for place, value in enumerate(flat):
        if not isinstance(value, str | bytes):
            raise InputError(
                f"{owner} holds {value!r:.40}, which is not a string. Give str or bytes, or "
                "declare a type that holds it."
            )
        try:
            flat[place] = value.encode() if isinstance(value, str) else bytes(value)
        except UnicodeEncodeError:
            raise InputError(
                f"{owner} holds {value!r:.40}, which UTF-8 cannot encode. Correct that text."
            ) from None
    return strings


def holds_strings(array: np.ndarray) -> bool:
    """Return whether `array` has one of NumPy's string types, or only str and bytes objects."""
    if array.dtype == object:
        return all(isinstance(value, str | bytes) for value in array.flat)
    return array.dtype.kind in "SUT"


def stable_bytes(array: np.ndarray) -> bytes:
    """Return the values of `array` for a checksum.

    An object array may hold bytes or arrays. It gives each with its length, since its own buffer
    holds only their addresses.
    """
    if array.dtype != object:
        return array.tobytes()
    parts = (value if isinstance(value, bytes) else value.tobytes() for value in array.flat)
    return b"".join(b"%d:%b" % (len(part), part) for part in parts)
