"""From the tables at some paths to the data sets of a run."""

import zlib
from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from graphkit.data.batches import non_finite
from graphkit.data.dataset import (
    Arrays,
    DataReport,
    Dataset,
    Example,
    Field,
    Splits,
    field_name,
    shape_text,
    spread,
)
from graphkit.data.strings import STRING
from graphkit.errors import InputError, did_you_mean, name_some
from graphkit.imported.data.layouts import open_data
from graphkit.imported.data.merging import as_given, merged_field
from graphkit.imported.data.pictures import MASK
from graphkit.imported.data.shapes import reshaped
from graphkit.imported.data.table import Fields, Table, TableSplits
from graphkit.imported.fields import LENGTH
from graphkit.imported.options import LABEL, ImportedConfig, ImportedDataOptions
from graphkit.imported.running import load_batch
from graphkit.notices import Notice, notify, warn
from graphkit.stage.names import is_saved_graph

Part = tuple[Table, Sequence[int]]
_LABELS_SEEN = 512  # labels read from each split, to look for classes that only one has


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
        return {self._keys[name]: field for name, field in self._read.items()}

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
        if others or not isinstance(rows, range):
            return rng.permutation(len(self))
        whole = table.order(epoch, rng)
        return whole[(whole >= rows.start) & (whole < rows.stop)] - rows.start

    def example(self, index: int, rng: np.random.Generator) -> Example:
        table, row = self._locate(index)
        return self._shaped(table.example(row, rng, self._wanted), ())

    def whole_batch(self, indices: Sequence[int]) -> Arrays | None:
        (table, rows), *others = self.parts
        if others or not isinstance(rows, range):
            return None
        batch = table.batch(np.asarray(indices) + rows.start, self._wanted)
        return None if batch is None else self._shaped(batch, (len(indices),))

    def content_checksum(self) -> int:
        own = [table.checksum(rows, self._wanted) for table, rows in self.parts]
        return zlib.crc32(repr(own).encode())

    def with_only(self, fields: Collection[str]) -> "Examples":
        return self.with_fields({name: f for name, f in self.fields.items() if name in fields})

    def _declared(self, name: str, stored: Field) -> Field:
        """Return the field `name`, which the data has as `stored`, adjusted to `data.fields`."""
        return as_given(name, stored, self.options, name in self.image_fields)

    def _locate(self, index: int) -> tuple[Table, int]:
        """Return the table that holds example `index`, and its row there."""
        number = bisect_right(self._starts, index) - 1
        table, rows = self.parts[number]
        return table, rows[index - self._starts[number]]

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
            shaped[name] = value if shape is None else value.reshape((*batch, *shape))
        for name in self.fields.keys() & self._lengths.keys():
            measured = shaped.get(self._lengths[name])
            if isinstance(measured, np.ndarray) and measured.ndim > len(batch):
                shaped[name] = np.full(batch, measured.shape[len(batch)], np.int32)
        return {name: shaped[name] for name in self.fields if name in shaped}


class Sources:
    """The opened data at `paths`, and the validation data at `val_paths`."""

    def __init__(
        self, paths: Sequence[Path], val_paths: Sequence[Path], config: ImportedConfig
    ) -> None:
        if not paths:
            message = "A model of your own has no synthetic data. Give yours with --data."
            if is_saved_graph(config.stage):
                message += " Add --stage if it holds a built-in stage's weights."
            raise InputError(message)
        self._options = config.data
        self._found: list[TableSplits] = []
        for path in (*paths, *val_paths):
            self._found.append(found := open_data(path, config, self._options))
            self._options = self._options.model_copy(
                update={"classes": self._options.classes or found.train.classes}
            )
        self._found, self._given = self._found[: len(paths)], self._found[len(paths) :]
        held = [found.val for found in (*self._found, *self._given) if found.val is not None]
        self._all = replace(
            self._examples([found.train for found in self._found]),
            others=[*held, *(found.train for found in self._given)],
        )
        self.classes, self.image_fields = self._options.classes, self._all.image_fields
        self.fields = self._all.as_declared({})

    def whole(self, fields: Fields) -> Examples:
        """Return all training examples, loaded as `fields`, with none held out."""
        self._require_renamed()
        return self._all.with_fields(fields)

    def splits(self, fields: Fields) -> Splits[Examples]:
        """Return the training and validation examples, loaded as `fields`.

        Validation uses `val_paths`, or else the data's own validation split, or else a held-out
        tail.
        """
        train = self.whole(fields)
        own = [found.val for found in self._found if found.val is not None]
        if (
            tables := [found.train if found.val is None else found.val for found in self._given]
            or own
        ):
            return Splits(train, self._examples(tables).with_fields(fields))
        cuts = [(found.train, *found.train.split()) for found in self._found]
        if not (held := [(table, tail) for table, _, tail in cuts if tail]):
            warn(
                "The data is too small to hold any out, so there is no validation. Give --val-data."
            )
            return Splits(train)
        head = replace(train, parts=[(table, kept) for table, kept, _ in cuts])
        return Splits(head, replace(train, parts=held, note=", held out"))

    def for_evaluation(self) -> Examples:
        """Return each path's validation split, or all of its examples if it has none."""
        return self._examples(
            [found.train if found.val is None else found.val for found in self._found]
        )

    def for_prediction(self) -> Examples:
        """Return the examples of `for_evaluation`, and warn if that skips a training split."""
        if any(found.val is not None for found in self._found):
            warn("The input has a validation split, and only that is predicted.")
        return self.for_evaluation()

    def check(self, fields: Fields, quick: bool) -> DataReport:
        """Report the data's fields and likely mistakes. Unless `quick`, load every example too."""
        splits, report = self.splits(fields), DataReport()
        report.facts = {name: f"{f.dtype} {shape_text(f.shape)}" for name, f in fields.items()}
        if varying := [name for name, field in fields.items() if field.varies]:
            text = (
                f"Each batch of {name_some(varying)} is padded to its longest example. If all "
                "should have one size, give it in data.fields, and check-data names the others."
            )
            notify(Notice(text, warning=False))
        report.facts |= {"classes": list(self.classes)} if self.classes else {}
        if splits.val is not None and splits.val.note and LABEL in fields and not self.classes:
            report.warnings += _unseen_classes(splits.train, splits.val, fields[LABEL])
        if MASK in self.image_fields and (names := [n for n in (LABEL, MASK) if n in fields]):
            values = load_batch(
                splits.train, {names[0]: fields[names[0]]}, spread(len(splits.train), 8)
            )
            if set(np.unique(values[names[0]])) == {0, 255}:
                report.warnings.append(
                    "The masks hold 0 and 255, and the model gets them so. If it expects 0 and 1, "
                    "divide them in its function."
                )
        for data in () if quick else filter(None, [splits.train, splits.val]):
            loaded = fields if data is splits.train else _as_validated(data)
            data = data.with_fields(loaded)
            for index in range(len(data)):
                try:
                    batch = load_batch(data, loaded, [index])
                except InputError as error:
                    report.problems.append(str(error))
                    continue
                broken = non_finite(batch)
                report.problems += [
                    f"{data.name(index)}: '{n}' holds NaN or infinity." for n in broken
                ]
        return report

    def _examples(self, tables: Sequence[Table]) -> Examples:
        """Return all rows of `tables` as one data set, with no fields chosen yet."""
        if not sum(map(len, tables)):
            raise InputError(f"There is no example in the {tables[0].kind}. Check the path.")
        return Examples([(table, range(len(table))) for table in tables], self._options, {})

    def _require_renamed(self) -> None:
        """Raise InputError if `data.rename` refers to a field that the data lacks."""
        known = [*self._found[0].train.fields, *(n for n in self.fields if n.endswith(LENGTH))]
        for name, key in self._options.rename.items():
            if field_name(key) not in known:
                raise InputError(
                    f"data.rename.{name}: the data has no '{key}'.{did_you_mean(key, known)} "
                    f"It has {name_some(known, 10)}."
                )


def _as_validated(val: Examples) -> Fields:
    """Return the fields of `val`, but in its own sizes where its examples are longer or shorter.

    Validation builds the model anew for those. Files of arrays are held to the training shapes,
    since another width is more often a mistake there.
    """
    own = val.as_declared({}) if val.parts[0][0].is_inferred else {}
    return {
        name: replace(field, shape=own[name].shape)
        if name in own and name not in val.image_fields and len(own[name].shape) == len(field.shape)
        else field
        for name, field in val.fields.items()
    }


def _unseen_classes(train: Examples, val: Examples, label: Field) -> list[str]:
    """Return a warning if the examples are sorted by class label, and otherwise an empty list."""
    if label.shape or not label.dtype.startswith(("int", "uint")):
        return []
    field = {LABEL: label}
    seen, held = (
        load_batch(data.with_fields(field), field, spread(len(data), _LABELS_SEEN))[LABEL]
        for data in (train, val)
    )
    if (np.diff(np.concatenate([seen, held])) < 0).any() or seen[0] == held[-1]:
        return []
    return [
        "The examples are sorted by label, so the held-out tail has other classes than training. "
        "Shuffle them once, or give --val-data."
    ]
