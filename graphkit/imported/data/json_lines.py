"""`.jsonl` files, with one JSON object on each line."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphkit.data.dataset import Example, Field, field_name
from graphkit.data.strings import STRING
from graphkit.formats.text import stream_lines
from graphkit.graphdef.tensors import Shape
from graphkit.imported.data.rows import TextTable
from graphkit.imported.data.shapes import common_shape, without_zeros
from graphkit.imported.data.table import Fields

_DTYPES = {bool: "bool", int: "int64", float: "float32", str: STRING}  # each wider than the last
_MISSING = "is missing. Give it on every line, with [] for an empty list."
_UNUSABLE = {
    type(None): "holds null. Give it a value, or [] for an empty list.",
    list: "has lists of unequal lengths inside a list. Pad them to one length.",
    dict: "has objects inside a list. Give each of their keys a list of its own.",
}


@dataclass
class _Key:
    """What the lines read so far hold under one key."""

    shape: Shape | None = None
    types: frozenset[type] = frozenset()
    #: The first line that stops the key from being a field, and why.
    fault: tuple[int, str] | None = None

    def add(self, value: Any, line: int) -> None:
        """Take note of the key's `value` on `line`."""
        leaves = np.array(value, object)
        types = frozenset(map(type, leaves.ravel()))
        shape = leaves.shape if self.shape is None else common_shape(self.shape, leaves.shape)
        if unusable := [text for kind, text in _UNUSABLE.items() if kind in types]:
            self.fault = self.fault or (line, unusable[0])
        elif str in self.types | types and len(self.types | types) > 1:
            self.fault = self.fault or (line, "mixes strings and numbers. Write all alike.")
        elif shape is None:
            text = "is nested in more or fewer lists than on earlier lines. Write all alike."
            self.fault = self.fault or (line, text)
        else:
            self.shape, self.types = shape, self.types | types

    @property
    def field(self) -> Field:
        dtypes = [dtype for kind, dtype in _DTYPES.items() if kind in self.types]
        return Field(without_zeros(self.shape or ()), dtypes[-1] if dtypes else "float32")


class JsonLines(TextTable):
    """A table with a field for each key. The key `b` of an inner object `a` is the field `a_b`."""

    kind = "JSON lines"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._keys: dict[str, _Key] = {}
        self._keep(self._surveyed())
        self.fields = {name: key.field for name, key in sorted(self._keys.items())}

    def require(self, wanted: Fields) -> None:
        """Raise InputError, naming the line, if any of the `wanted` fields cannot be read there."""
        for name in wanted:
            if (key := self._keys.get(name)) and key.fault:
                raise self._error(key.fault[0], f"'{name}' {key.fault[1]}")

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        values = _flattened(json.loads(self._row(index)))
        return {name: value for name, value in values if name in wanted}

    def _surveyed(self) -> Iterator[tuple[int, str]]:
        """Yield (line number, text) for each line that is not blank, and take note of its keys."""
        complete: set[str] = set()  # the keys that every line has had
        for line, text in enumerate(stream_lines(self._path), 1):
            if not (text := text.strip()):
                continue
            seen = set()
            for name, value in self._parsed(text, line):
                if name not in self._keys:
                    self._keys[name] = _Key()
                    if len(self):
                        self._keys[name].fault = (self._lines[0], _MISSING)
                key = self._keys[name]
                key.add(value, line)
                if name in seen:
                    key.fault = key.fault or (line, "is the name of two keys. Rename one.")
                seen.add(name)
            for name in complete - seen:
                self._keys[name].fault = self._keys[name].fault or (line, _MISSING)
            complete = complete & seen if len(self) else seen
            yield line, text

    def _parsed(self, text: str, line: int) -> list[tuple[str, Any]]:
        """Return the (field name, value) pairs in the `text` of `line`, or raise InputError."""
        remedy = "Write one whole JSON object on each line, with nothing around it."
        try:
            found = json.loads(text)
            if isinstance(found, dict):
                return list(_flattened(found))
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            raise self._error(line, f"this is not JSON ({cause}). {remedy}") from None
        except (RecursionError, ValueError):
            raise self._error(line, f"a value is too deep or too long. {remedy}") from None
        raise self._error(line, f"{text[:30]} is not an object. {remedy}")


def _flattened(members: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (field name, value) for each member of a JSON object, and of the objects in it."""
    for key, value in members.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield field_name(prefix + key), value
