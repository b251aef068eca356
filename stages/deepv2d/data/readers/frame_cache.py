"""A disk cache of decoded frames (`input.cache`), keyed by file content and settings.

A changed file or setting therefore gets a new entry, and a moved or copied file keeps its entry.
"""

import hashlib
import io
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import PIL

from graphkit import warn

#: Raise it whenever a reader makes other values from the same file.
FORMAT = 1


class FrameCache:
    """A cache of arrays in `folder`, which threads and runs may share. None turns it off."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._is_writable = True

    def get(self, source: Path, settings: object, make: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the cached array for the file `source`, or call `make` and cache its result.

        That result may depend only on the file's bytes and on the repr of `settings`.
        """
        if self._folder is None or (content := _content(source)) is None:
            return make()
        digest = hashlib.sha256(repr((PIL.__version__, settings)).encode())
        digest.update(content)
        name = digest.hexdigest()
        entry = self._folder / f"frames-{FORMAT}" / name[:2] / f"{name}.npz"
        try:
            with zipfile.ZipFile(entry) as archive:  # read whole, so that its CRC is checked
                return np.load(io.BytesIO(archive.read("arr_0.npy")))
        except Exception:  # missing or damaged, in any of the many ways that a zip file can be
            array = make()
        if self._is_writable and _content(source) == content:  # it was not replaced meanwhile
            self._store(entry, array)
        return array

    def _store(self, entry: Path, array: np.ndarray) -> None:
        """Write `array` to `entry` atomically. On failure, warn and stop writing to the cache."""
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=entry.parent, prefix=".") as own:
                np.savez(Path(own, entry.name), array)
                Path(own, entry.name).replace(entry)
        except OSError as error:
            self._is_writable = False
            warn(
                f"input.cache: cannot write to {self._folder} ({error.strerror}), so no more "
                "frames are kept there. Make room, or name another folder."
            )


def _content(source: Path) -> bytes | None:
    """Return the file's bytes, or None if it cannot be read, which its reader will report."""
    try:
        return source.read_bytes()
    except OSError:
        return None
