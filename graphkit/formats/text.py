"""Text files as people save them: any line ending, a BOM, UTF-16, comments, blank lines."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import webencodings

from graphkit.errors import InputError
from graphkit.formats.files import read_bytes

__all__ = ["Line", "read_lines", "read_numbers", "read_text"]

_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
#: One number with its thousands marked, which commas would otherwise cut into several.
#: Four groups are left out, because that is how intrinsics look: 585,585,320,240.
_THOUSANDS = re.compile(
    r"[-+\u2212]?[1-9]\d{0,2}((,\d{3}){1,2}\.\d*|(,\d{3}){2}|(\.\d{3})+,\d+)([eE][-+]?\d+)?"
)
_COMMENT = re.compile(r"(^|\s)#[^\r\n]*")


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
            if len(words) == 1 and _is_comma_separated(words[0], count):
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


def _is_comma_separated(word: str, count: int | None) -> bool:
    if _THOUSANDS.fullmatch(word.rstrip(",")):
        return count == len(word.rstrip(",").split(",")) == 3
    return word.count(",") > 1 or "." in word


def read_text(path: Path, max_bytes: int | None = None) -> str:
    """Read UTF-8, or UTF-16 with a BOM. Nothing is guessed, so any other encoding is refused."""
    try:
        text, _ = webencodings.decode(read_bytes(path, max_bytes), "utf-8", "strict")
    except UnicodeDecodeError as error:
        line, byte = error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
        raise _not_text(path, f"line {line} has the byte 0x{byte:02X}") from None
    if "\0" in text:
        raise _not_text(path, "it holds zero bytes")
    return text.removesuffix("\x1a")


def _not_text(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} is not a text file in UTF-8 or UTF-16: {cause}. Save it as UTF-8 text."
    )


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
