"""Rows of one or more tables as a data set, in the names and shapes of a model's fields."""

import zlib
from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal

import numpy as np

from graphkit.data.dataset import (
    Arrays,
    Dataset,
    Example,
    Field,
    field_name,
)
from graphkit.data.strings import STRING
from graphkit.imported.data.channels import channel_move, picture_shape
from graphkit.imported.data.merging import as_given, merged_field
from graphkit.imported.data.shapes import reshaped
from graphkit.imported.data.table import Fields, Table
from graphkit.imported.fields import LENGTH
from graphkit.imported.options import ImportedDataOptions

#: How class folders got their labels: by sorting alone, or as an order or a file has told. It is
#: None if the classes were listed in the config, or if there are none.
Numbering = Literal["sorted", "told"] | None
#: A table and rows of it, as a range or an array.
Part = tuple[Table, Any]


@dataclass(frozen=True, eq=False)
class Examples(Dataset):
    """A data set of rows from one or more tables, loaded in the shapes of `fields`.

    Each of `parts` is a table and the rows to take from it. `note` is appended to the description.
    `others` are the run's validation tables, whose examples the fields must also be able to hold.
    """

    parts: Sequence[Part]
    options: ImportedDataOptions
    fields: Fields
    note: str = ""
    others: Sequence[Table] = ()
    numbering: Numbering = None

    @cached_property
    def _keys(self) -> dict[str, str]:
        """A map from each field's name to its name in the tables, following `data.rename`."""
        known = self.parts[0][0].fields
        renamed = {name: field_name(key) for name, key in self.options.rename.items()}
        return {name: name for name in known} | {
            n: key for n, key in renamed.items() if key in known
        }

    @cached_property
    def _own(self) -> Fields:
        """The fields that the tables hold, in shapes that suit all of them."""
        tables = [table for table, _ in self.parts]
        return {name: merged_field(key, tables, self.others) for name, key in self._keys.items()}

    @cached_property
    def _loaded(self) -> Fields:
        """The tables' fields as they would be loaded: as in `fields`, or else as declared."""
        return {
            name: self.fields.get(name) or self._declared(name, field)
            for name, field in self._own.items()
        }

    @cached_property
    def _lengths(self) -> dict[str, str]:
        """A map from the name of each length on offer to the field that it measures."""
        chosen = [name for name in (*self.options.fields, *self.fields) if name in self._keys]
        offered = {}
        for name, key in self._keys.items():
            # A renamed field is measured in the shape in which the model gets it.
            source = (
                name if name in chosen else next((n for n in chosen if self._keys[n] == key), name)
            )
            if self._loaded[source].shape[:1] == (None,) and name + LENGTH not in self._keys:
                offered[name + LENGTH] = source
        renamed = {name: field_name(key) for name, key in self.options.rename.items()}
        return offered | {name: offered[key] for name, key in renamed.items() if key in offered}

    @cached_property
    def _read(self) -> Fields:
        """The tables' fields that `fields` consists of or measures."""
        names = (self._lengths.get(name, name) for name in self.fields)
        return {name: self._loaded[name] for name in names if name in self._keys}

    @cached_property
    def _wanted(self) -> Fields:
        """The fields to read, under the names that the tables use."""
        return {
            self._keys[name]: replace(
                field, shape=picture_shape(field.shape, self._own[name].shape)
            )
            if name in self.image_fields
            else field
            for name, field in self._read.items()
        }

    @cached_property
    def _starts(self) -> list[int]:
        """The index of each part's first example, followed by the total count."""
        return [0, *accumulate(len(rows) for _, rows in self.parts)]

    @property
    def description(self) -> str:  # type: ignore[override]
        kinds = dict.fromkeys(table.kind for table, _ in self.parts)
        return f"{', '.join(kinds)}, {len(self):,} examples{self.note}"

    @cached_property
    def stored(self) -> Fields:
        """Every available field, in the shape and dtype that the tables give it, lengths too."""
        return {**self._own, **dict.fromkeys(self._lengths, Field((), "int32"))}

    @cached_property
    def image_fields(self) -> set[str]:
        """The names of the fields that are images or masks, and so can be resized."""
        return {name for name, key in self._keys.items() if key in self.parts[0][0].image_fields}

    @property
    def unscaled_fields(self) -> set[str]:
        """The names of the image fields whose values have no known black and white."""
        keys = {key for table, _ in self.parts for key in table.unscaled_fields}
        return set() if self.options.levels else {n for n, k in self._keys.items() if k in keys}

    @property
    def remark(self) -> str:
        """Sentences on anything unusual in how the pictures are read, or else ""."""
        return next((table.remark for table, _ in self.parts if table.remark), "")

    @property
    def files(self) -> list[Path]:
        """The image file of each example, or an empty list unless every example has one."""
        whole = all(table.files for table, _ in self.parts)
        return [table.files[row] for table, rows in self.parts for row in rows] if whole else []

    def with_fields(self, fields: Fields) -> "Examples":
        """Return a copy that loads `fields`, after checking that the tables can supply them."""
        made = replace(self, fields=fields)
        for table, _ in self.parts:
            table.require(made._wanted)
        return made

    def as_declared(self, complete: Fields) -> dict[str, Field]:
        """Return the data's fields, adjusted to `data.fields` where the data fits that.

        Fields of `complete` that the data lacks are included unchanged. `complete` holds fallback
        fields. It and the result are keyed by field name.
        """
        return {**complete, **{n: self._declared(n, field) for n, field in self.stored.items()}}

    def __len__(self) -> int:
        return self._starts[-1]

    def name(self, index: int) -> str:
        table, row = self._locate(index)
        return table.name(row)

    def order(self, epoch: int, rng: np.random.Generator) -> np.ndarray:
        (table, rows), *others = self.parts
        if others or (type(table).order is Table.order and not isinstance(rows, range)):
            return rng.permutation(len(self))
        whole = table.order(epoch, rng)
        if isinstance(rows, range):
            return whole[(whole >= rows.start) & (whole < rows.stop)] - rows.start
        return np.searchsorted(rows, whole[np.isin(whole, rows)])

    def example(self, index: int, rng: np.random.Generator) -> Example:
        table, row = self._locate(index)
        return self._shaped(table.example(row, rng, self._wanted), ())

    def whole_batch(self, indices: Sequence[int]) -> Arrays | None:
        (table, rows), *others = self.parts
        if others:
            return None
        chosen = np.asarray(indices)
        chosen = chosen + rows.start if isinstance(rows, range) else rows[chosen]
        batch = table.batch(chosen, self._wanted)
        return None if batch is None else self._shaped(batch, (len(indices),))

    def content_checksum(self) -> int:
        own = [table.checksum(rows, self._wanted) for table, rows in self.parts]
        return zlib.crc32(repr(own).encode())

    def with_only(self, fields: Collection[str]) -> "Examples":
        return self.with_fields({name: f for name, f in self.fields.items() if name in fields})

    def without(self, dropped: np.ndarray) -> "Examples":
        """Return a copy without the examples for which `dropped` [len(self)] is true."""
        kept = np.split(~dropped, self._starts[1:-1])
        parts = [(t, np.asarray(r)[own]) for (t, r), own in zip(self.parts, kept, strict=True)]
        return replace(self, parts=parts)

    def _declared(self, name: str, stored: Field) -> Field:
        """Return the field `name`, which the data has as `stored`, adjusted to `data.fields`."""
        return as_given(name, stored, self.options, name in self.image_fields)

    def _locate(self, index: int) -> tuple[Table, int]:
        """Return the table that holds example `index`, and its row there."""
        number = bisect_right(self._starts, index) - 1
        table, rows = self.parts[number]
        return table, int(rows[index - self._starts[number]])

    def _shaped(self, values: Example, batch: tuple[int, ...]) -> dict[str, Any]:
        """Give a table's `values` the names of `fields`, and their shapes where possible.

        The lengths among `fields` are added. `batch` is the leading shape: () for one example, or
        (N,) for a batch.
        """
        shaped = {}
        for name, field in self._read.items():
            if (value := values.get(self._keys[name])) is None:
                continue
            try:
                value = np.asarray(value, object if field.dtype == STRING else None)
            except ValueError:  # it has rows of unequal lengths, which stacking reports
                shaped[name] = value
                continue
            shape: Any = reshaped(value.shape[len(batch) :], field.shape)
            if shape is None and (move := channel_move(value.shape[len(batch) :], field.shape)):
                value = np.moveaxis(value, *(axis + len(batch) for axis in move))
            shaped[name] = value if shape is None else value.reshape((*batch, *shape))
        for name in self.fields.keys() & self._lengths.keys():
            measured = shaped.get(self._lengths[name])
            if isinstance(measured, np.ndarray) and measured.ndim > len(batch):
                shaped[name] = np.full(batch, measured.shape[len(batch)], np.int32)
        return {name: shaped[name] for name in self.fields if name in shaped}
