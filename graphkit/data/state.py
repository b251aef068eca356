"""Values that a step writes and a later step reads: recurrent state, cached predictions.

Reads happen inside the step and writes after it, so prefetching cannot change what is read. Each
row remembers the step that wrote it, which lets a resume drop everything after its checkpoint.

SQLite does not notice a changed byte inside a value, or that the file is an older copy. So the
store keeps a checksum of each key's value, and a checkpoint keeps their `digest`.
"""

import errno
import io
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import cast

import numpy as np

from graphkit.data.batches import cast_exactly
from graphkit.data.dataset import Field, Shape
from graphkit.data.strings import STRING
from graphkit.errors import InputError, RunError
from graphkit.formats.locks import has_locks
from graphkit.weights.record import Digest

STATE_FORMAT = 1
_LOCK_WAIT_SECONDS = 3.0
_NO_CHECKSUM = -1


class StateError(InputError):
    """The state file is damaged, locked or not writable. The message has the remedy."""


class StateStore(AbstractContextManager["StateStore"]):
    """The carried state's `fields` by integer key, in an SQLite file (temporary without a `path`).

    If the file already has rows, call `rewind` before anything else.
    """

    def __init__(self, fields: Mapping[str, Field], path: Path | None = None) -> None:
        for name, field in fields.items():
            if field.varies or field.dtype == STRING:
                raise InputError(
                    f"The state '{name}' is a string or has a varying axis, and carried state is "
                    "numbers of one shape. Declare it so in state_fields()."
                )
        self.fields, self.path = dict(fields), path
        #: The last failure, if any. When `read` fails inside a step, TensorFlow only learns that it
        #: did.
        self.error: Exception | None = None
        self._checksums: dict[int, int] = {}
        with self._reporting():
            # TensorFlow reads from its own thread, but only while the owner waits for the step.
            self._db = sqlite3.connect(
                _sqlite_uri(path) if path and fields else "",
                _LOCK_WAIT_SECONDS,
                check_same_thread=False,
                uri=True,
            )
            try:
                #: Whether the file was missing or had no content.
                self.is_new = self._prepare()
            except BaseException:
                self._db.close()
                raise

    def read(self, keys: np.ndarray) -> list[np.ndarray]:
        """Return [B] bools that say which of `keys` [B] were found, then a batch for each field.

        A batch holds each key's newest value, or zeros if the key was not found. The keys are
        integers. The batches are in the order of `fields`, with the B examples along each field's
        batch axis.
        """
        found = np.array([key in self._checksums for key in keys.tolist()], bool)
        batches = [np.zeros(_whole(f.batched(len(keys))), f.dtype) for f in self.fields.values()]
        with self._reporting():
            for row in np.flatnonzero(found):
                key = int(keys[row])
                stored = self._db.execute(
                    "SELECT value FROM state WHERE key = ? ORDER BY step DESC LIMIT 1", (key,)
                ).fetchone()
                if not stored or _checksum(key, stored[0]) != self._checksums[key]:
                    raise self.damaged(f"entry {key} has changed")
                arrays = self._arrays(key, stored[0])
                for field, batch, array in zip(self.fields.values(), batches, arrays, strict=True):
                    np.moveaxis(batch, field.batch_axis, 0)[row] = array
        return [found, *batches]

    def write(self, step: int, keys: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
        """Store each example of the batches in `values` under its entry of `keys` [B], at `step`.

        An example is skipped if its key is negative or any of its values is not finite. `values` is
        keyed by field name and must have all of `fields`, with the B examples along each one's
        batch axis. `step` counts the updates done, including the one that made the values.
        """
        for row, key in enumerate(keys.tolist()):
            arrays = [values[name].take(row, f.batch_axis) for name, f in self.fields.items()]
            if key < 0 or not all(np.isfinite(array).all() for array in arrays):
                continue
            buffer = io.BytesIO()
            for (name, field), array in zip(self.fields.items(), arrays, strict=True):
                np.save(buffer, cast_exactly(array, field.dtype, f"The state '{name}'"))
            value = buffer.getvalue()
            with self._reporting():
                self._db.execute("REPLACE INTO state VALUES (?, ?, ?)", (key, step, value))
            self._checksums[key] = _checksum(key, value)

    def digest(self) -> Digest:
        """Return the number of keys and a checksum of their newest values.

        After a failure, the checksum is one that no file matches.
        """
        checksum = _NO_CHECKSUM if self.error else sum(self._checksums.values()) % 2**32
        return Digest(count=len(self._checksums), checksum=checksum)

    def commit(self, history_from: int) -> None:
        """Make the writes durable, keeping what a rewind to step `history_from` or later needs."""
        with self._reporting():
            self._db.execute(
                "DELETE FROM state WHERE step < (SELECT MAX(step) FROM state AS newer"
                " WHERE newer.key = state.key AND newer.step <= ?)",
                (history_from,),
            )
            self._db.commit()

    def rewind(self, step: int) -> bool:
        """Drop what was written after `step`, verify the rest, and return whether any was dropped.

        The file changes only with the next `commit`.
        """
        with self._reporting():
            (verdict,) = self._db.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise self.damaged(verdict.splitlines()[-1])
            dropped = self._db.execute("DELETE FROM state WHERE step > ?", (step,)).rowcount
            self._checksums = {}
            for key, value in self._db.execute("SELECT key, value FROM state ORDER BY key, step"):
                self._arrays(key, value)
                self._checksums[key] = _checksum(key, value)
        return dropped > 0

    def damaged(self, cause: str) -> StateError:
        """Return the error that says the file is damaged, with `cause` and the remedy."""
        return StateError(
            f"{self.path} is damaged ({cause}). Restore it from a copy made with the newest "
            "checkpoint, or remove it to go on with empty carried state."
        )

    def __exit__(self, *details: object) -> None:
        self._db.close()

    def _prepare(self) -> bool:
        """Lock the file, check its format, and create its table; return whether it was new."""
        # The run holds the lock throughout, so it cannot find the file locked when it has to save.
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        self._db.execute("BEGIN EXCLUSIVE")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > STATE_FORMAT:
            raise InputError(
                f"{self.path} has format {version}, which is too new. Upgrade graphkit; or if the "
                "file is damaged, remove it to go on with empty carried state."
            )
        if version < 1:
            self._db.execute(
                "CREATE TABLE IF NOT EXISTS state"
                " (key INTEGER, step INTEGER, value BLOB, PRIMARY KEY (key, step))"
            )
            self._db.execute(f"PRAGMA user_version = {STATE_FORMAT}")
        return version < 1

    def _arrays(self, key: int, value: bytes) -> list[np.ndarray]:
        """Decode the stored `value` of `key` into one array per field, or raise StateError."""
        try:
            buffer = io.BytesIO(value)
            arrays = [
                np.broadcast_to(np.lib.format.read_array(buffer), _whole(field.shape))
                for field in self.fields.values()
            ]
            is_sound = all(np.isfinite(array).all() for array in arrays)
        except Exception:  # NumPy has half a dozen ways of rejecting a garbled header
            is_sound = False
        if not is_sound:
            raise self.damaged(f"entry {key} cannot be read")
        return arrays

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Turn SQLite's errors in the block into ones for the user, and keep them in `error`."""
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:  # the latter for a garbled schema
            self.error = self._explain(error)
            raise self.error from None
        except StateError as error:
            self.error = error
            raise

    def _explain(self, error: Exception) -> Exception:
        """Return the exception to raise for an SQLite `error`, with its cause and remedy."""
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_FULL:
                return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.path)
            case sqlite3.SQLITE_IOERR:
                return RunError(
                    f"{self.path} cannot be read or written ({error}). Check its disk and your "
                    "quota, then run the same command to resume from the last checkpoint."
                )
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return StateError(
                    f"{self.path} is locked by another program. Close that, then run the same "
                    "command again."
                )
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
                return StateError(
                    f"{self.path} cannot be written ({error}). Make it a file that you may write, "
                    "or remove it to go on with empty carried state."
                )
        return self.damaged(str(error))


def _sqlite_uri(path: Path) -> str:
    """Return the SQLite URI of `path`, with locking off if its file system has no locks.

    The run folder's lease then keeps other runs out of the file.
    """
    return path.absolute().as_uri() + ("" if has_locks(path.parent) else "?nolock=1")


def _checksum(key: int, value: bytes) -> int:
    return zlib.crc32(value, key % 2**32) if isinstance(value, bytes) else _NO_CHECKSUM


def _whole(shape: Shape) -> tuple[int, ...]:
    """Return the shape of a state field, which `StateStore` has checked to have no varying axis."""
    return cast(tuple[int, ...], shape)
