"""Python 2's one type for text and for bytes, on today's two.

A `unicode` is a str. So is a byte string that holds text: its bytes are read as UTF-8, and any that
do not fit are kept as surrogate escapes, so `as_bytes` gives all of them back. Binary data is
bytes. The functions here convert where the two meet.

What this cannot keep is that `len` and indexing counted the bytes of text outside ASCII.
"""

import codecs
import re
import string
from collections.abc import Iterable
from typing import Any

import numpy as np

#: Control characters that text hardly ever has, and that binary data nearly always has.
CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_BYTE_CODECS = {"hex", "base64", "zlib", "zip", "bz2"}


def as_text(value: Any) -> Any:
    """Return bytes as a str, without loss. Anything else is returned as it is."""
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value


def as_bytes(value: Any) -> Any:
    """Return a str as the bytes that it stands for. Anything else is returned as it is."""
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value


def native(value: Any) -> Any:
    """Turn bytes that hold UTF-8 text into str, also inside lists, tuples, dicts and arrays."""
    if isinstance(value, bytes):
        try:
            return value if CONTROL.search(value) else value.decode()
        except UnicodeDecodeError:
            return value
    if isinstance(value, np.ndarray):
        if value.dtype != object or not value.size or not isinstance(value.flat[0], bytes):
            return value
        return np.frompyfunc(native, 1, 1)(value, out=np.empty_like(value))
    if not isinstance(value, list | tuple | dict):
        return value
    # A container without such bytes keeps its identity, since it may be the program's own.
    before = list(value.values() if isinstance(value, dict) else value)
    after = [native(item) for item in before]
    if all(new is old for new, old in zip(after, before, strict=True)):
        return value
    if isinstance(value, dict):
        changed = value.copy()
        changed.update(zip(value, after, strict=True))
        return changed
    return getattr(value, "_make", type(value))(after)


def encode(text: str | bytes, encoding: str = "utf-8", errors: str = "strict") -> str | bytes:
    """Act as the method `encode`."""
    name = encoding.lower().replace("-", "_").removesuffix("_codec")
    if name in _BYTE_CODECS:
        return native(codecs.encode(as_bytes(text), name))
    if name == "string_escape":
        return as_text(codecs.escape_encode(as_bytes(text))[0])
    data = as_text(text).encode(encoding, "surrogateescape" if errors == "strict" else errors)
    return data if isinstance(text, bytes) or b"\0" in data else as_text(data)


def decode(data: str | bytes, encoding: str = "utf-8", errors: str = "strict") -> str | bytes:
    """Act as the method `decode`."""
    name = encoding.lower().replace("-", "_").removesuffix("_codec")
    if name in _BYTE_CODECS:
        return native(codecs.decode(as_bytes(data), name))
    if name == "string_escape":
        return as_text(codecs.escape_decode(as_bytes(data))[0])
    return as_bytes(data).decode(encoding, errors)


def to_str(value: Any = "", *codec: str, **options: str) -> Any:
    """Act as `str`, `bytes` and `unicode`. A float gets 12 digits, and binary data stays bytes."""
    if codec or options:
        return decode(value, *codec, **options)
    if type(value) is float:
        return format(value, ".12")
    return native(bytes(value)) if isinstance(value, bytes | bytearray) else str(value)


def shown(value: Any) -> str:
    """Return the text that `print` writes for `value`."""
    return as_text(to_str(value))


class _Float(float):
    """A float that has 12 digits where a format does not say how many."""

    def __str__(self) -> str:
        return format(float(self), ".12")


def _for_format(value: Any) -> Any:
    return _Float(value) if type(value) is float else as_text(value)


def percent(template: Any, values: Any) -> Any:
    """Act as `template % values`."""
    if not isinstance(template, str):
        return template % values
    if isinstance(values, tuple):
        return template % tuple(map(_for_format, values))
    if type(values) is dict and "%(" in template:
        return template % {key: _for_format(value) for key, value in values.items()}
    return template % _for_format(values)


class _Formatter(string.Formatter):
    """Pads any object, such as None or a shape, as its text."""

    def format_field(self, value: Any, format_spec: str) -> str:
        try:
            return format(value, format_spec)
        except TypeError:
            return format(str(value), format_spec)


def format_(template: str, /, *values: Any, **named: Any) -> str:
    """Act as the method `format`."""
    values = tuple(map(_for_format, values))
    named = {name: _for_format(value) for name, value in named.items()}
    try:
        return template.format(*values, **named)
    except TypeError:
        return _Formatter().vformat(template, values, named)


def join(separator: str | bytes, parts: Iterable[Any]) -> str | bytes:
    """Act as the method `join`."""
    parts = list(parts)
    try:
        return separator.join(parts)
    except TypeError:
        return native(as_bytes(separator).join(map(as_bytes, parts)))


def add(left: Any, right: Any) -> Any:
    """Act as `left + right`, where one of them is a string."""
    if isinstance(left, bytes) or isinstance(right, bytes):
        return native(as_bytes(left) + as_bytes(right))
    return left + right


def translate(text: str, table: Any, deleted: str = "") -> str:
    """Act as the method `translate`, which for a byte string also took characters to delete."""
    text = text.translate(dict.fromkeys(map(ord, deleted))) if deleted else text
    return text if table is None else text.translate(table)


def call_on_bytes(name: str, data: bytes, *arguments: Any) -> Any:
    """Call the method `name` of `data`, with arguments that may be str."""
    given = [tuple(map(as_bytes, a)) if isinstance(a, tuple) else as_bytes(a) for a in arguments]
    return native(getattr(data, name)(*given))


def chr_(code: int) -> str:
    """Act as `chr`, which gave one byte."""
    return as_text(bytes([code]))


def characters(value: Any) -> Any:
    """Return binary data as a list of its characters, and anything else as it is."""
    return list(map(chr_, value)) if type(value) is bytes else value


def element(owner: Any, key: Any) -> Any:
    """Act as `owner[key]`, which for binary data was a character and not a number."""
    found = owner[key]
    return chr_(found) if type(owner) is bytes and type(found) is int else found


def is_unicode(value: Any, kind: Any) -> bool:
    """Act as `isinstance(value, unicode)`, as far as that can be told. `kind` is `unicode`.

    Binary data is none, and neither is text in another encoding than UTF-8, which needs decoding.
    """
    return isinstance(value, kind) and not (kind is str and _RAW_BYTE.search(value))


def ord_(character: Any) -> int:
    """Act as `ord`. An element of bytes is a number already."""
    if isinstance(character, int):
        return character
    code = ord(character)
    return code - 0xDC00 if 0xDC80 <= code <= 0xDCFF else code
