"""Writing output files without replacing the user's own. Every command writes through here.

Results such as `poses.txt` look just like the user's own files, so each gets a mark: a note of its
name and checksum. A file that was edited since no longer matches its mark, and counts as the
user's. The mark is an extended attribute, so it adds no file to the folder. On a file system
without those, it goes into a hidden ledger file instead.
"""

import hashlib
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from graphkit.errors import InputError
from graphkit.formats.files import read_bytes, replacing, unreadable, write_synced
from graphkit.formats.space import writing_in

__all__ = ["Outputs", "is_output"]

LEDGER = ".graphkit-outputs"
MARK_FORMAT = 1
_ATTRIBUTE = "user.graphkit"
_NO_ATTRIBUTES = (OSError, AttributeError)  # the functions exist only on Linux


class Outputs:
    """The writer of one command's files, which refuses to replace a file that is not graphkit's.

    Call `plan` on every path first, so that a refusal comes before any work. `inputs` are never
    replaced. `truth` are paths of ground truth, which are never written, even if they do not exist.
    `recognise(path)` says whether a file's content shows it to be graphkit's; such files need no
    mark. `flag` is the option that a refusal tells the user to change.
    """

    def __init__(
        self,
        inputs: Iterable[Path] = (),
        truth: Iterable[Path] = (),
        *,
        flag: str = "--output",
        recognise: Callable[[Path], bool] = lambda path: False,
    ) -> None:
        #: What has been written so far, in order.
        self.written: list[Path] = []
        self._flag, self._recognise = flag, recognise
        self._reserved = {os.path.realpath(path): "is an input" for path in inputs}
        self._reserved |= {os.path.realpath(path): "is where true values belong" for path in truth}
        self._sources: dict[str, Path] = {}
        self._marks = _Marks()

    def plan(self, path: Path, source: Path | None = None) -> Path:
        """Return `path`, or raise InputError if writing it would destroy something.

        `source` is the input that the file is made from. Two sources cannot share an output, even
        if its names differ in letter case, which many file systems ignore.
        """
        real = os.path.realpath(path)
        other = source and self._sources.setdefault(real.casefold(), source)
        if source and other and other.resolve() != source.resolve():
            raise InputError(
                f"{other} and {source} would both be written to {path}. "
                "Rename one, or predict them into different folders."
            )
        if reason := self._reserved.get(real):
            raise InputError(f"{path} {reason}. Choose another {self._flag}.")
        nearest = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file, not a folder. Choose another {self._flag}.")
        if os.path.lexists(path) and not (self._recognise(path) or self._marks.has(path)):
            raise InputError(
                f"{path} would be overwritten, and nothing shows that graphkit wrote it as it is "
                f"now. Move it away, or choose another {self._flag}."
            )
        return path

    def write(self, path: Path, content: bytes) -> None:
        """Write `content` to `path` atomically, creating its folder.

        An earlier result of graphkit's is replaced. Any other file there, or an input, raises
        InputError. The new file gets the mark by which a later command may replace it.
        """
        with self.writing(path) as temporary:
            write_synced(temporary, content)

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path that becomes `path` when the block succeeds.

        Use this instead of `write` for a file that is too large to hold in memory.
        """
        self.plan(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            yield temporary
            # Marked first, so that a kill cannot leave a result that passes for the user's file.
            if not self._recognise(temporary):
                self._marks.add(temporary, path)
        self.written.append(path)

    def write_png(self, path: Path, picture: np.ndarray) -> None:
        """Write a uint8 [H, W] or [H, W, 3] array, or a uint16 [H, W] one, as a PNG."""
        from graphkit.formats.images import encode_png  # a top-level import slows `status`

        self.write(path, encode_png(picture))

    def write_array(self, path: Path, values: np.ndarray) -> None:
        """Write an array as an `.npy` file, as `numpy.save` would."""
        buffer = io.BytesIO()
        np.save(buffer, values)
        self.write(path, buffer.getvalue())

    def write_table(self, path: Path, rows: np.ndarray, format: str) -> None:
        """Write `rows` as text, as `numpy.savetxt` would with a `format` such as "%.3f"."""
        buffer = io.BytesIO()
        np.savetxt(buffer, rows, format)
        self.write(path, buffer.getvalue())

    def record(self, path: Path) -> None:
        """Mark a planned file that other code wrote, so that a later command may replace it."""
        if not self._recognise(path):
            self._marks.add(path, path)
        self.written.append(path)


def is_output(path: Path) -> bool:
    """Return whether graphkit marked this file as its output, and the file is unchanged since."""
    return _Marks().has(path)


def mark_output(staged: Path, target: Path) -> None:
    """Mark `staged` as graphkit's before it is renamed to `target`, whose folder must exist."""
    _Marks().add(staged, target)


def was_edited(path: Path) -> bool:
    """Return whether graphkit marked this file, and its content has changed since."""
    own = _attribute(path)
    named = (
        [own]
        if own
        else [m for m in _Marks().ledger(path.parent) if json.dumps(path.name).encode() in m]
    )
    return bool(named) and path.is_file() and _checksum(path).encode() not in b"".join(named)


class _Marks:
    """Reads and writes marks, each a line of JSON in an extended attribute or a folder's ledger.

    A ledger is only appended to, so several commands can share a folder.
    """

    def __init__(self) -> None:
        self._ledgers: dict[Path, set[bytes]] = {}

    def has(self, path: Path) -> bool:
        """Return whether `path` has a mark that matches its present name and content."""
        own, listed = _attribute(path), self.ledger(path.parent)
        if not ((own or listed) and path.is_file()):
            return False
        return (mark := _mark(path, path.name)) == own or mark in listed

    def add(self, file: Path, target: Path) -> None:
        """Mark `file`'s content as graphkit's under the name `target`, which it has or will get."""
        mark = _mark(file, target.name)
        try:
            os.setxattr(file, _ATTRIBUTE, mark)
        except _NO_ATTRIBUTES:
            if mark not in (listed := self.ledger(target.parent)):
                listed.add(mark)
                if (ledger := target.parent / LEDGER).is_symlink():
                    ledger.unlink()  # a symlink would redirect the write
                with writing_in(target.parent), ledger.open("ab") as opened:
                    # The newline comes first, in case a killed process left a partial line.
                    opened.write(b"\n" + mark)

    def ledger(self, folder: Path) -> set[bytes]:
        """Return the marks in a folder's ledger file, which is read once and then cached."""
        if folder not in self._ledgers:
            file = folder / LEDGER
            self._ledgers[folder] = set(read_bytes(file).splitlines() if file.is_file() else ())
        return self._ledgers[folder]


def _attribute(path: Path) -> bytes | None:
    """Return the mark in a file's extended attribute, or None if there is none."""
    try:
        return os.getxattr(path, _ATTRIBUTE)
    except _NO_ATTRIBUTES:
        return None


def _mark(file: Path, name: str) -> bytes:
    """Return the mark, a line of JSON, for `file`'s content under the file name `name`."""
    mark = {"format": MARK_FORMAT, "file": name, "sha256": _checksum(file)}
    return json.dumps(mark).encode()


def _checksum(path: Path) -> str:
    """Return a file's SHA-256 in hexadecimal."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise unreadable(path, error) from None
