"""Text files as people save them: any line ending, a BOM, UTF-16, comments, blank lines."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import webencodings

from graphkit.errors import InputError
from graphkit.formats.files import read_bytes, unreadable

__all__ = ["Line", "read_lines", "read_numbers", "read_text"]

_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
#: A number with thousands separators, which would otherwise be split at its commas.
#: Four groups are left out, because that is how intrinsics look: 585,585,320,240.
_THOUSANDS = re.compile(
    r"[-+\u2212]?[1-9]\d{0,2}((,\d{3}){1,2}\.\d*|(,\d{3}){2}|(\.\d{3})+,\d+)([eE][-+]?\d+)?"
)
_UNDECODED = re.compile(r"[\udc80-\udcff]")  # what "surrogateescape" makes of a bad byte
_COMMENT = re.compile(r"(^|\s)#[^\r\n]*")


@dataclass(frozen=True)
class Line:
    """A non-empty line of a file, without outer blanks or comment. `number` counts from 1."""

    path: Path
    number: int
    text: str

    def error(self, problem: str) -> InputError:
        """Return an InputError that gives this line's file and number, followed by `problem`."""
        return InputError(f"{self.path}, line {self.number}: {problem}")

    def numbers(self, count: int | None = None, words: Sequence[str] | None = None) -> np.ndarray:
        """Parse the line as a float64 vector. Blanks, commas or semicolons separate the numbers.

        If `words` are given, parse those instead. Raise InputError if a word is not a finite
        number, or if `count` is given and there are more or fewer.
        """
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
        """Parse one word as a finite float, or raise an InputError that names this line."""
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
    """Return whether the commas in `word` separate numbers, rather than being part of one.

    `count` is how many numbers are expected, if known. It settles cases such as 1,234,567.
    """
    if _THOUSANDS.fullmatch(word.rstrip(",")):
        return count == len(word.rstrip(",").split(",")) == 3
    return word.count(",") > 1 or "." in word


def read_text(path: Path, max_bytes: int | None = None) -> str:
    """Read a file in UTF-8, or in UTF-16 with a BOM.

    Raise InputError if it has any other encoding, which is never guessed, or exceeds `max_bytes`.
    """
    try:
        text, _ = webencodings.decode(read_bytes(path, max_bytes), "utf-8", "strict")
    except UnicodeDecodeError as error:
        line, byte = error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
        raise _not_text(path, f"line {line} has the byte 0x{byte:02X}") from None
    if "\0" in text:
        raise _not_text(path, "it holds zero bytes")
    return text.removesuffix("\x1a")


def stream_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a file with their endings, decoded like `read_text` but one at a time."""
    try:
        with path.open("rb") as binary:
            is_utf8 = webencodings.decode(binary.read(2), "utf-8")[1].name == "utf-8"
        encoding, errors = ("utf-8-sig", "surrogateescape") if is_utf8 else ("utf-16", "strict")
        with path.open(encoding=encoding, errors=errors, newline="") as file:
            for number, line in enumerate(file, 1):
                if "\0" in line:
                    raise _not_text(path, "it holds zero bytes")
                if not line.isascii() and (bad := _UNDECODED.search(line)):
                    raise _not_text(path, f"line {number} has the byte 0x{ord(bad[0]) & 0xFF:02X}")
                yield line.removesuffix("\x1a")
    except UnicodeDecodeError:
        raise _not_text(path, "its UTF-16 is damaged") from None
    except OSError as error:
        raise unreadable(path, error) from None


def _not_text(path: Path, cause: str) -> InputError:
    """Return the error for a file that cannot be decoded. `cause` is a clause that says why."""
    return InputError(
        f"{path} is not a text file in UTF-8 or UTF-16: {cause}. Save it as UTF-8 text."
    )


def read_lines(path: Path) -> list[Line]:
    """Read a file's non-empty lines, without comments. A # at the start of a word begins one."""
    stripped = (_COMMENT.sub("", line).strip() for line in read_text(path).splitlines())
    return [Line(path, number, text) for number, text in enumerate(stripped, 1) if text]


def read_table(path: Path, columns: int) -> np.ndarray:
    """Read a file with `columns` numbers on each line as float64 [lines, columns]."""
    return np.array([line.numbers(columns) for line in read_lines(path)]).reshape(-1, columns)


def read_numbers(path: Path) -> np.ndarray:
    """Read every number in a file as one float64 vector, however they are divided into lines."""
    return np.concatenate([np.empty(0), *(line.numbers() for line in read_lines(path))])
