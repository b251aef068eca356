"""Text files as people save them: any line ending, a BOM, UTF-16, comments, blank lines."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from bs4 import UnicodeDammit

from graphkit.errors import InputError
from graphkit.formats.files import read_bytes

__all__ = ["Line", "read_lines", "read_numbers", "read_text"]

_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
#: One number with its thousands marked, which commas would otherwise cut into several.
_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}((,\d{3}){1,2}\.\d+|(,\d{3}){2}|(\.\d{3})+,\d+)")
_ENCODINGS = ("utf-8", "windows-1252", "utf-16le", "utf-16be")
_COMMENT = re.compile(r"(^|\s)#.*")


@dataclass(frozen=True)
class Line:
    """A line with content, stripped of blanks and of any comment. `number` counts from 1."""

    path: Path
    number: int
    text: str

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.number}: {problem}")

    def numbers(self, count: int | None = None, words: Sequence[str] | None = None) -> np.ndarray:
        """The line, or some `words` of it, as float64. Blanks, commas or semicolons separate."""
        if words is None:
            words = self.text.replace(";", " ").split()
            has_commas = len(words) == 1 and (words[0].count(",") > 1 or "." in words[0])
            if has_commas and not _THOUSANDS.fullmatch(words[0].rstrip(",")):
                words = words[0].rstrip(",").split(",")
            else:
                words = [word.removesuffix(",") for word in words if word != ","]
        values = [self._number(word) for word in words]
        if count is not None and len(values) != count:
            raise self.error(f"expected {count} numbers, found {len(values)}.")
        return np.array(values)

    def _number(self, word: str) -> float:
        if _THOUSANDS.fullmatch(word):
            raise self.error(
                f"'{word}' may be one number or several. Leave out the thousands marks and use a "
                "decimal point, or put a blank after each comma."
            )
        if _DECIMAL_COMMA.fullmatch(word):
            raise self.error(f"'{word}' has a decimal comma. Write {word.replace(',', '.')}.")
        try:
            value = float(word.replace("\u2212", "-"))
        except ValueError:
            raise self.error(
                f"'{word[:40]}' is not a number. Start a heading or a comment with #."
            ) from None
        if not math.isfinite(value):
            raise self.error(f"'{word}' is not a finite number.")
        return value


def read_text(path: Path, max_bytes: int | None = None) -> str:
    """UTF-8, UTF-16 with a BOM, or Windows-1252. Comments may be in any encoding."""
    decoded = UnicodeDammit(read_bytes(path, max_bytes), user_encodings=_ENCODINGS[:2])
    text = (decoded.unicode_markup or "").removesuffix("\x1a")
    is_certain = (
        decoded.original_encoding in _ENCODINGS and not decoded.contains_replacement_characters
    )
    if "\0" in text or not (is_certain or _COMMENT.sub("", text).isascii()):
        raise InputError(
            f"{path} is not a text file in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 text."
        )
    return text


def read_lines(path: Path) -> list[Line]:
    """The lines that hold something. A # at the start of a word begins a comment."""
    stripped = (_COMMENT.sub("", line).strip() for line in read_text(path).splitlines())
    return [Line(path, number, text) for number, text in enumerate(stripped, 1) if text]


def read_table(path: Path, columns: int) -> np.ndarray:
    """[lines, columns] float64."""
    return np.array([line.numbers(columns) for line in read_lines(path)]).reshape(-1, columns)


def read_numbers(path: Path) -> np.ndarray:
    """Every number in the file, however they are spread over lines."""
    return np.concatenate([np.empty(0), *(line.numbers() for line in read_lines(path))])
