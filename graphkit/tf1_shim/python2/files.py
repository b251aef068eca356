"""Python 2's files, which took and gave text and binary data in any mode, and its `print`."""

import bz2
import codecs
import gzip
import io
import sys
from collections.abc import Callable, Iterable
from typing import Any, Self

from graphkit.tf1_shim.python2 import RUNTIME
from graphkit.tf1_shim.python2.strings import CONTROL, as_bytes, as_text, native, shown

_SAMPLE = 4096


class File:
    """A file over the binary stream `buffer`. Line ends are not translated.

    Lines are str. `read` gives str or bytes, by whether the file holds text. A library that reads
    the file gets bytes also if `mode` has a "b", as it would from today's `open`.
    """

    encoding, softspace = "utf-8", False

    def __init__(self, buffer: Any, mode: str) -> None:
        self.buffer, self.mode = buffer, mode
        self._is_binary: bool | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "buffer"), name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.buffer.__exit__(*exception)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if line := self.buffer.readline():
            return line.decode("utf-8", "surrogateescape")
        raise StopIteration

    def read(self, size: int | None = -1) -> str | bytes:
        """Return up to `size` bytes of the file, or all that is left."""
        as_it_is = self._holds_binary_data() or ("b" in self.mode and _is_read_by_library())
        data = self.buffer.read(-1 if size is None else size)
        return data if as_it_is else as_text(data)

    def readline(self, *size: int) -> str | bytes:
        """Return the next line, or an empty string at the end."""
        as_it_is = _is_read_by_library() and ("b" in self.mode or self._holds_binary_data())
        line = self.buffer.readline(*size)
        return line if as_it_is else as_text(line)

    def readlines(self, *size: int) -> list[str]:
        """Return the remaining lines."""
        return [as_text(line) for line in self.buffer.readlines(*size)]

    def xreadlines(self) -> Self:
        """Return an iterator over the lines."""
        return self

    def write(self, data: Any) -> int:
        """Write text or binary data."""
        self.softspace = False
        return self.buffer.write(as_bytes(data))

    def writelines(self, lines: Iterable[Any]) -> None:
        """Write each of `lines`, without adding line ends."""
        for line in lines:
            self.write(line)

    def _holds_binary_data(self) -> bool:
        if self._is_binary is None:
            if hasattr(self.buffer, "peek"):
                sample = self.buffer.peek(_SAMPLE)[:_SAMPLE]
            else:
                position, sample = self.buffer.tell(), self.buffer.read(_SAMPLE)
                self.buffer.seek(position)
            if not sample:
                return False
            # Tables of ASCII text may have control characters between their fields.
            is_table = "b" not in self.mode and sample.isascii() and b"\0" not in sample
            self._is_binary = bool(CONTROL.search(sample)) and not is_table
        return self._is_binary


def _is_read_by_library() -> bool:
    """Return whether the method that asks was called from outside the user's files."""
    return RUNTIME not in sys._getframe(2).f_builtins


class StringIO(File):
    """A file in memory, which programs used for text and for encoded pictures alike."""

    def __init__(self, buf: Any = "") -> None:
        super().__init__(io.BytesIO(as_bytes(buf)), "r+")

    def getvalue(self) -> str | bytes:
        """Return the whole content."""
        return native(self.buffer.getvalue())

    def reset(self) -> None:
        """Go back to the start."""
        self.buffer.seek(0)


def open_file(name: Any, mode: str = "r", buffering: int = -1, **options: Any) -> Any:
    """Act as `open`, `file` and `os.fdopen`."""
    if options:  # only today's `open` has any
        return open(name, mode, buffering, **options)  # noqa: PTH123
    if "U" in mode:
        return open(name, encoding="utf-8", errors="surrogateescape")  # noqa: PTH123
    # Only the first letter and a plus counted, so modes such as "rw" were accepted.
    access = mode[:1] + "+" * ("+" in mode)
    is_unbuffered = buffering in (0, 1) and access in ("w", "a")
    return File(open(name, access + "b", 0 if is_unbuffered else -1), mode)  # noqa: PTH123


def opened(stream: Any) -> Any:
    """Return a binary file that a library has opened as a `File`, and anything else as it is."""
    kind = type(stream)
    if kind.__name__ in ("GFile", "FastGFile") and kind.__module__.startswith("tensorflow"):
        # These open their file on first use, so nothing is lost with the first object.
        return File(kind(stream.name, stream.mode.replace("b", "") + "b"), stream.mode)
    if kind.__module__ == "tempfile" and "b" in getattr(stream, "mode", ""):
        return File(stream, stream.mode)
    if kind in (io.BufferedReader, io.BufferedWriter, io.BufferedRandom):
        return File(stream, getattr(stream, "mode", "rb"))
    is_member = kind.__name__ in ("ZipExtFile", "ExFileObject")
    return File(stream, "rb") if is_member or kind in (gzip.GzipFile, bz2.BZ2File) else stream


def binary_stream(stream: Any) -> Any:
    """Return the binary stream under a `File` or a text file, and any other stream as it is."""
    return stream.buffer if isinstance(stream, File | io.TextIOWrapper) else stream


def stream_codec(find: Callable[[str], Any]) -> Callable[[str], Any]:
    """Wrap `codecs.getreader` or `getwriter` to take text files too, such as `sys.stdout`."""

    def find_for_any_file(encoding: str) -> Callable[..., codecs.Codec]:
        codec = find(encoding)
        return lambda stream, *rest, **options: codec(binary_stream(stream), *rest, **options)

    return find_for_any_file


def write(stream: Any, data: Any) -> Any:
    """Write text or bytes to any stream."""
    if getattr(stream, "softspace", False):
        stream.softspace = False
    try:
        return stream.write((as_bytes if isinstance(stream, io.BufferedIOBase) else as_text)(data))
    except UnicodeEncodeError as error:
        is_raw_byte = "\udc80" <= error.object[error.start] <= "\udcff"
        if not (is_raw_byte and isinstance(stream, io.TextIOWrapper)):
            raise
        stream.flush()
        return stream.buffer.write(as_bytes(data))


class Print:
    """One `print` statement to `stream`, or for None to `sys.stdout`. Call it with each value.

    A stream's `softspace` says that a space is due before the next value, also across statements.
    """

    def __init__(self, stream: Any) -> None:
        self._stream: Any = sys.stdout if stream is None else stream

    def __call__(self, value: Any) -> Self:
        if getattr(self._stream, "softspace", False):
            write(self._stream, " ")
        write(self._stream, text := shown(value))
        if not (isinstance(value, str) and text.endswith(tuple("\n\t\r\v\f"))):
            self._stream.softspace = True
        return self

    def end(self) -> None:
        """End the line."""
        write(self._stream, "\n")


def print_function(*values: Any, **options: Any) -> None:
    """Act as `print` after `from __future__ import print_function`."""
    line = io.StringIO(newline="")
    stream, flush = options.pop("file", None), options.pop("flush", False)
    stream = sys.stdout if stream is None else stream
    print(*map(shown, values), file=line, **options)
    write(stream, line.getvalue())
    if flush:
        stream.flush()
