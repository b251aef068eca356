"""Finding the examples that a run trained on among other data."""

from contextlib import suppress

import numpy as np

from graphkit.data.same_files import among
from graphkit.data.strings import stable_bytes
from graphkit.errors import InputError
from graphkit.imported.data.arrays import ArrayTable
from graphkit.imported.data.examples import Examples
from graphkit.imported.data.table import Fields
from graphkit.imported.running import load_batch

#: Rows are compared by their values up to this size of the training set.
_MOST_BYTES, _MOST_ARRAY_ROWS, _MOST_PARSED_ROWS = 2**30, 5_000_000, 200_000
#: Equal rows are taken for chance unless that is rarer than the first of these shares, or they are
#: commoner than chance by the second.
_RARE, _TELLING = 0.01, 0.1
_BYTES_AT_ONCE = 2**20


def trained_among(data: Examples, trained: Examples) -> np.ndarray:
    """Return a bool array [len(data)] that is true for each example that `trained` has too.

    Picture files are recognised also as copies, and rows also in another file or order. Where rows
    are too many or too alike for that, they are recognised by their file and their place in it.
    """
    if (files := data.files) and (others := trained.files):
        return among(files, others)
    fields = {name: field for name, field in trained.fields.items() if name in data.stored}
    is_quick = all(isinstance(table, ArrayTable) for table, _ in trained.parts)
    size = sum(field.least_bytes for field in fields.values())
    most = min(_MOST_ARRAY_ROWS if is_quick else _MOST_PARSED_ROWS, _MOST_BYTES // max(size, 1))
    if fields and len(trained) <= most:
        with suppress(InputError):  # rows of other shapes are other rows
            known, counts = np.unique(_row_hashes(trained, fields), return_counts=True)
            found = np.isin(_row_hashes(data, fields), known)
            # A new row repeats a training row about as often as those repeat each other.
            chance = counts[counts > 1].sum() / len(trained)
            if chance < _RARE or found.mean() > chance + _TELLING:
                return found
    return np.isin(_name_hashes(data), _name_hashes(trained))


def _row_hashes(data: Examples, fields: Fields) -> np.ndarray:
    """Return an int64 hash [len(data)] of the `fields` of each example."""
    data, hashes = data.with_fields(fields), np.empty(len(data), np.int64)
    size = sum(field.least_bytes for field in fields.values())
    # Padding would make a row's bytes depend on the others in its batch.
    step = 1 if any(f.varies for f in fields.values()) else max(_BYTES_AT_ONCE // size, 1)
    for start in range(0, len(data), step):
        indices = range(start, min(start + step, len(data)))
        columns = load_batch(data, fields, indices).values()
        hashes[start : indices.stop] = [
            hash(tuple(stable_bytes(column[row : row + 1]) for column in columns))
            for row in range(len(indices))
        ]
    return hashes


def _name_hashes(data: Examples) -> np.ndarray:
    """Return an int64 hash [len(data)] of each example's name, which has its file and place."""
    return np.fromiter((hash(data.name(index)) for index in range(len(data))), np.int64, len(data))
