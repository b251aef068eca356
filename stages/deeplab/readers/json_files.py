"""Annotation files in JSON."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import webencodings
from pydantic import BaseModel, Field, ValidationError

from graphkit import InputError
from graphkit.formats.files import unreadable
from graphkit.formats.text import read_text

M = TypeVar("M", bound=BaseModel)

Side = Annotated[int, Field(gt=0, le=16_384)]
Coordinate = Annotated[float, Field(ge=-32_768, le=32_768)]

_BLOCK_BYTES = 2**20
_NOT_BLANK = re.compile(r"[^ \t\r\n]")
_VALUE_END = re.compile(r"[ \t\r\n]*[,:\]}]")


def has_key(path: Path, *keys: str) -> bool:
    """Return whether any of `keys` occurs, in quotes, in the first or last 64 KiB of a file.

    The rest is not searched, because the file may be too large to read twice.
    """
    with path.open("rb") as file:
        head = file.read(1 << 16)
        file.seek(max(path.stat().st_size - (1 << 16), 0))
        ends = (head + file.read()).replace(b"\0", b"")
    return any(f'"{key}"'.encode() in ends for key in keys)


def read_json(path: Path, model: type[M], kind: str) -> M:
    """Parse a JSON file as `model`, or raise an InputError that calls its format `kind`."""
    try:
        return model.model_validate(json.loads(read_text(path)))
    except ValidationError as error:
        raise _invalid(path, kind, _first_fault(error)) from None
    except (ValueError, RecursionError) as error:
        raise _invalid(path, kind, str(error)) from None


def read_items(path: Path, models: Mapping[str, type[BaseModel]], kind: str) -> Iterator[BaseModel]:
    """Yield the items of the lists in a file's top-level object, without holding the whole file.

    `models` gives the type of each list's items, by the list's key. All these keys must be there,
    and others are skipped. Errors call the file's format `kind`.
    """
    missing = dict.fromkeys(models)
    try:
        with path.open("rb") as file:
            blocks = iter(partial(file.read, _BLOCK_BYTES), b"")
            reader = _Reader(webencodings.iter_decode(blocks, "utf-8", "strict")[0])
            for _ in reader.members("{", "}"):
                key = str(reader.value())
                reader.take(":")
                if key not in models:
                    reader.value()
                    continue
                missing.pop(key, None)
                for number in reader.members("[", "]"):
                    try:
                        yield models[key].model_validate(reader.value())
                    except ValidationError as error:
                        raise ValueError(f"{key}.{number}.{_first_fault(error)}") from None
            if reader.peek() not in ("", "\x1a"):
                raise ValueError("more text follows its last '}'")
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise _invalid(path, kind, str(error)) from None
    if missing:
        raise _invalid(path, kind, f"it has no '{next(iter(missing))}'")


class _Reader:
    """A place in JSON text that arrives in `blocks`. Bad syntax raises ValueError.

    Values are parsed by `json`. Streaming parsers refuse the NaN that Python's exporters write.
    """

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks, self._decoder = blocks, json.JSONDecoder()
        self._text, self._place = "", 0
        self._dropped = 0  # characters of the file before `_text`

    def peek(self) -> str:
        """Skip blanks and return the next character, or "" at the end of the text."""
        while not (match := _NOT_BLANK.search(self._text, self._place)):
            if not self._read_more():
                return ""
        self._place = match.start()
        return match[0]

    def take(self, character: str) -> None:
        """Move past `character`, which must come next."""
        if self.peek() != character:
            raise ValueError(f"expected '{character}' at character {self._dropped + self._place}")
        self._place += 1

    def members(self, opening: str, closing: str) -> Iterator[int]:
        """Stop before each member of an object or list, for the caller to read. Yield its index."""
        self.take(opening)
        number = 0
        while self.peek() != closing:
            if number:
                self.take(",")
            yield number
            number += 1
        self.take(closing)

    def value(self) -> Any:
        """Read the next value, which must be inside an object or a list."""
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._place)
            except json.JSONDecodeError as error:
                place = self._dropped + error.pos
                if not self._read_more():
                    raise ValueError(f"{error.msg}: character {place}") from None
                continue
            # A number that is cut by the end of a block parses too.
            if _VALUE_END.match(self._text, end) or not self._read_more():
                self._place = end
                return value

    def _read_more(self) -> bool:
        """At least double the unread text, so that a long value is parsed only a few times.

        Return whether there was any more.
        """
        unread, added = self._text[self._place :], ""
        for block in self._blocks:
            added += block
            if len(added) > len(unread):
                break
        if added:
            self._dropped += self._place
            self._text, self._place = unread + added, 0
        return bool(added)


def _first_fault(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'][:4]))}: {first['msg'].lower()}"


def _invalid(path: Path, kind: str, fault: str) -> InputError:
    return InputError(f"{path} is not a valid {kind} file ({fault}). Export it again.")
