"""Values that a step writes and a later step reads: recurrent state, cached predictions.

Reads happen inside the step and writes after it, so prefetching cannot change what is read. Each
row remembers the step that wrote it, which lets a resume drop everything after its checkpoint.
"""

import io
import sqlite3
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from graphkit.data import Field
from graphkit.errors import InputError

STATE_FORMAT = 1


class StateStore(AbstractContextManager["StateStore"]):
    """Rows by integer key, in an SQLite file, or in a temporary one without a `path`."""

    def __init__(self, fields: Mapping[str, Field], path: Path | None = None) -> None:
        self.fields = dict(fields)
        # TensorFlow reads from its own thread, but only while the owner waits for the step.
        self._db = sqlite3.connect(path if path and fields else "", check_same_thread=False)
        try:
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{path} is damaged ({error}). Remove it to go on with empty carried state."
            ) from None
        if version > STATE_FORMAT:
            raise InputError(f"{path} has format {version}, which is too new. Upgrade graphkit.")
        self._db.execute(
            "CREATE TABLE IF NOT EXISTS state"
            " (key INTEGER, step INTEGER, value BLOB, PRIMARY KEY (key, step))"
        )
        self._db.execute(f"PRAGMA user_version = {STATE_FORMAT}")

    def read(self, keys: np.ndarray) -> list[np.ndarray]:
        """[B] bools that say which keys were found, then each field's batch (zeros if not)."""
        found = np.zeros(len(keys), bool)
        batches = [np.zeros(f.batched(len(keys)), f.dtype) for f in self.fields.values()]
        for row, key in enumerate(keys.tolist()):
            stored = self._db.execute(
                "SELECT value FROM state WHERE key = ? ORDER BY step DESC LIMIT 1", (key,)
            ).fetchone()
            if stored:
                found[row] = True
                buffer = io.BytesIO(stored[0])
                for field, batch in zip(self.fields.values(), batches, strict=True):
                    np.moveaxis(batch, field.batch_axis, 0)[row] = np.load(buffer)
        return [found, *batches]

    def write(self, step: int, keys: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
        """Store each example's values under its key, unless that is negative or they hold NaN."""
        for row, key in enumerate(keys.tolist()):
            arrays = [values[name].take(row, f.batch_axis) for name, f in self.fields.items()]
            if key < 0 or not all(np.isfinite(array).all() for array in arrays):
                continue
            buffer = io.BytesIO()
            for array in arrays:
                np.save(buffer, array)
            self._db.execute("REPLACE INTO state VALUES (?, ?, ?)", (key, step, buffer.getvalue()))

    def commit(self, history_from: int) -> None:
        """Make the writes durable, keeping what a rewind to `history_from` or later needs."""
        self._db.execute(
            "DELETE FROM state WHERE step < (SELECT MAX(step) FROM state AS newer"
            " WHERE newer.key = state.key AND newer.step <= ?)",
            (history_from,),
        )
        self._db.commit()

    def rewind(self, step: int) -> None:
        """Forget what was written after `step`."""
        self._db.execute("DELETE FROM state WHERE step > ?", (step,))
        self._db.commit()

    def __exit__(self, *details: object) -> None:
        self._db.close()
