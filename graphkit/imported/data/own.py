"""A `Dataset` of the user's own, given as `FILE.py:NAME`."""

import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from graphkit.data.dataset import Dataset, Example, Splits, scattered
from graphkit.data.strings import holds_strings
from graphkit.errors import InputError, did_you_mean
from graphkit.graphdef.tensors import Shape
from graphkit.imported.data.shapes import widened, without_zeros
from graphkit.imported.data.table import Fields, Table, TableSplits, field_like
from graphkit.tf1_shim import old_libraries
from graphkit.tf1_shim.behaviour import isolated_process_state
from graphkit.tf1_shim.importer import Importer

_SURVEYED = 32  # examples that are loaded to see which sizes vary


class UserDataset(Table):
    """A table that wraps a user's own `Dataset`, which `importer` loaded."""

    is_inferred = True

    def __init__(self, data: Dataset, importer: Importer) -> None:
        self._data, self._importer, self.kind = data, importer, data.description
        self._has_old_members = False
        first = self._arrays(0) if len(data) else {}
        shapes: dict[str, Shape] = {name: array.shape for name, array in first.items()}
        for index in filter(None, scattered(len(data), _SURVEYED)):
            with suppress(Exception):  # an example that fails is reported when it is needed
                for name, array in self._arrays(index).items():
                    if name in first:
                        shapes[name] = widened(shapes[name], array.shape)
                        # An empty list has no type.
                        first[name] = first[name] if first[name].size else array
        self.fields = {n: field_like(without_zeros(shapes[n]), a.dtype) for n, a in first.items()}

    def __len__(self) -> int:
        return len(self._data)

    def name(self, index: int) -> str:
        return self._data.name(index)

    def checksum(self, rows: Sequence[int], wanted: Fields) -> int:
        if type(self._data).content_checksum is Dataset.content_checksum:
            return super().checksum(rows, wanted)  # unlike the default, this covers only `rows`
        with self._importer.user_errors():
            return self._data.content_checksum()

    def order(self, epoch: int, rng: np.random.Generator) -> np.ndarray:
        with self._importer.user_errors():
            return np.asarray(self._data.order(epoch, rng))

    def example(self, index: int, rng: np.random.Generator, wanted: Fields) -> Example:
        with self._importer.user_errors():
            if self._has_old_members:
                return self._data.example(index, rng)
            state = rng.bit_generator.state
            with suppress(AttributeError, KeyError):
                return self._data.example(index, rng)
            rng.bit_generator.state = state
            return self._example_with_old_members(index, rng)

    def _example_with_old_members(self, index: int, rng: np.random.Generator) -> Example:
        """Load an example while libraries have members that they lost, such as h5py's `value`.

        If that works, they stay as long as this table does, since its threads all need them.
        """
        with ExitStack() as undo:
            undo.enter_context(old_libraries.restored())
            example = self._data.example(index, rng)
            weakref.finalize(self, undo.pop_all().close)
        self._has_old_members = True
        return example

    def _arrays(self, index: int) -> dict[str, np.ndarray]:
        """Return the values of example `index` that are arrays of numbers or strings, by name."""
        arrays = {}
        for name, value in self.example(index, np.random.default_rng(index), {}).items():
            with suppress(ValueError):  # lists of unequal lengths make no array
                arrays[name] = np.asarray(value)
        return {n: a for n, a in arrays.items() if a.dtype.kind in "biuf" or holds_strings(a)}


def open_own(file: Path, name: str, root: Path | None, seed: int) -> TableSplits:
    """Import `file` and open its attribute `name` as data.

    That is a `Dataset`, a `Splits`, or a callable without arguments that returns one. `root` is the
    folder for the file's own imports (None for its own folder), and `seed` seeds Python's and
    NumPy's generators while it loads.
    """
    importer = Importer(file.resolve(), name, root or file.resolve().parent)
    with isolated_process_state(seed), importer.active(), importer.user_errors():
        module = importer.load()
        if not hasattr(module, name):
            raise InputError(
                f"{file} has nothing named '{name}'.{did_you_mean(name, vars(module))}"
            )
        found = getattr(module, name)
        try:
            found = found() if callable(found) else found
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                raise
            raise InputError(f"{file}: {name} cannot be made without arguments: {error}.") from None
    splits = found if isinstance(found, Splits) else Splits(found)
    if not isinstance(splits.train, Dataset):
        raise InputError(
            f"{file}: {name} gives a {type(splits.train).__name__}, not a graphkit.Dataset. "
            "Subclass that, with __len__ and example(index, rng): an exact resume needs examples "
            "by number."
        )
    return TableSplits(
        UserDataset(splits.train, importer),
        None if splits.val is None else UserDataset(splits.val, importer),
    )
