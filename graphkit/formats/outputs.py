"""The one planner of output files: every command asks it before it replaces anything.

Results such as `poses.txt` look just like the user's own files, so each gets a mark with its name
and checksum. A file that was edited since is the user's. The mark is an extended attribute, which
scripts that list the folder do not meet; a file system without those gets a hidden ledger.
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
    """One command's files. `plan` them all first, so that a refusal comes before any work.

    `inputs` are never replaced, and nothing is written where `truth` belongs, even while it is
    absent. `recognise` tells graphkit's files by their content, where that is possible; those
    need no mark. `flag` is what the user should change after a refusal.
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
        """Return `path`, unless writing it would destroy something.

        `source` is the input that it is made from. Two sources cannot have one output, even in
        another letter case, which many file systems ignore.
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
        """Write a file whole, making its folder if needed. It is checked again first."""
        with self.writing(path) as temporary:
            write_synced(temporary, content)

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """For a file too large to hold: write to the path yielded, which then takes its place."""
        self.plan(path).parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            yield temporary
            # Marked first, so that a kill cannot leave a result that passes for the user's file.
            if not self._recognise(temporary):
                self._marks.add(temporary, path)
        self.written.append(path)

    def write_png(self, path: Path, picture: np.ndarray) -> None:
        from graphkit.formats.images import encode_png  # Pillow would slow `status` down

        self.write(path, encode_png(picture))

    def write_array(self, path: Path, values: np.ndarray) -> None:
        """As `numpy.save` would."""
        buffer = io.BytesIO()
        np.save(buffer, values)
        self.write(path, buffer.getvalue())

    def write_table(self, path: Path, rows: np.ndarray, format: str) -> None:
        """As `numpy.savetxt` would."""
        buffer = io.BytesIO()
        np.savetxt(buffer, rows, format)
        self.write(path, buffer.getvalue())

    def record(self, path: Path) -> None:
        """Note a planned file that other code wrote, so that a later command may replace it."""
        if not self._recognise(path):
            self._marks.add(path, path)
        self.written.append(path)


def is_output(path: Path) -> bool:
    """Whether graphkit marked this file, as it is now."""
    return _Marks().has(path)


def mark_output(staged: Path, target: Path) -> None:
    """Mark a file that is about to be renamed to `target`, whose folder must exist."""
    _Marks().add(staged, target)


def was_edited(path: Path) -> bool:
    """Whether a file was marked, but with other content."""
    own = _attribute(path)
    named = (
        [own]
        if own
        else [m for m in _Marks().ledger(path.parent) if json.dumps(path.name).encode() in m]
    )
    return bool(named) and path.is_file() and _checksum(path).encode() not in b"".join(named)


class _Marks:
    """A mark is a line of JSON. The ledger is only appended to, so commands can share a folder."""

    def __init__(self) -> None:
        self._ledgers: dict[Path, set[bytes]] = {}

    def has(self, path: Path) -> bool:
        own, listed = _attribute(path), self.ledger(path.parent)
        if not ((own or listed) and path.is_file()):
            return False
        return (mark := _mark(path, path.name)) == own or mark in listed

    def add(self, file: Path, target: Path) -> None:
        """Mark `file`'s content as ours under the name `target`."""
        mark = _mark(file, target.name)
        try:
            os.setxattr(file, _ATTRIBUTE, mark)
        except _NO_ATTRIBUTES:
            if mark not in (listed := self.ledger(target.parent)):
                listed.add(mark)
                if (ledger := target.parent / LEDGER).is_symlink():
                    ledger.unlink()  # it would lead the writing elsewhere
                with writing_in(target.parent), ledger.open("ab") as opened:
                    opened.write(b"\n" + mark)  # so that a line torn by a kill spoils no later one

    def ledger(self, folder: Path) -> set[bytes]:
        if folder not in self._ledgers:
            file = folder / LEDGER
            self._ledgers[folder] = set(read_bytes(file).splitlines() if file.is_file() else ())
        return self._ledgers[folder]


def _attribute(path: Path) -> bytes | None:
    try:
        return os.getxattr(path, _ATTRIBUTE)
    except _NO_ATTRIBUTES:
        return None


def _mark(file: Path, name: str) -> bytes:
    mark = {"format": MARK_FORMAT, "file": name, "sha256": _checksum(file)}
    return json.dumps(mark).encode()


def _checksum(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise unreadable(path, error) from None
