"""From the data at some paths to the data sets for training, scoring and predicting."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphkit.data.batches import non_finite
from graphkit.data.dataset import (
    DataReport,
    Splits,
    field_name,
    shape_text,
    spread,
)
from graphkit.errors import InputError, counted, did_you_mean, name_some
from graphkit.imported.data.class_numbers import classes_beside
from graphkit.imported.data.examples import Examples, Numbering
from graphkit.imported.data.layouts import NoData, open_data
from graphkit.imported.data.pictures import MASK
from graphkit.imported.data.splitting import split_rows, split_settings
from graphkit.imported.data.table import Fields, Table, TableSplits
from graphkit.imported.fields import LENGTH
from graphkit.imported.options import LABEL, ImportedConfig, ImportedDataOptions
from graphkit.imported.running import load_batch
from graphkit.notices import Notice, collected, notify, warn
from graphkit.stage.names import is_saved_graph

_CHECKED_AT_ONCE = 2**16  # values


class Sources:
    """The opened data at `paths`, and the validation data at `val_paths`."""

    _found: list[TableSplits]
    _options: ImportedDataOptions

    def __init__(
        self, paths: Sequence[Path], val_paths: Sequence[Path], config: ImportedConfig
    ) -> None:
        if not paths:
            message = "A model of your own has no synthetic data. Give yours with --data."
            if is_saved_graph(config.stage):
                message += " Add --stage if it holds a built-in stage's weights."
            raise InputError(message)
        self._open([*paths, *val_paths], config, config.data.classes)
        names = self._options.classes
        self._numbering: Numbering = None
        if names and not config.data.classes and config.data.class_order != "number":
            self._numbering = "told" if config.data.class_order else "sorted"
        may_have_list = self._numbering == "sorted" and is_saved_graph(config.stage)
        if may_have_list and (listed := classes_beside(Path(config.stage), names)):
            self._open([*paths, *val_paths], config, listed)
            self._numbering = "told"
        self._found, self._given = self._found[: len(paths)], self._found[len(paths) :]
        held = [found.val for found in (*self._found, *self._given) if found.val is not None]
        self._all = replace(
            self._examples([found.train for found in self._found]),
            others=[*held, *(found.train for found in self._given)],
        )
        self.classes, self.image_fields = self._options.classes, self._all.image_fields
        self.fields = self._all.as_declared({})

    def _open(self, paths: Sequence[Path], config: ImportedConfig, classes: Sequence[str]) -> None:
        """Open `paths`. Class folders are numbered as in `classes`, or else as the first are."""
        self._options = config.data.model_copy(update={"classes": classes})
        self._found = []
        for path in paths:
            self._found.append(found := open_data(path, config, self._options))
            self._options = self._options.model_copy(
                update={"classes": self._options.classes or found.train.classes}
            )

    def whole(self, fields: Fields) -> Examples:
        """Return all training examples, loaded as `fields`, with none held out."""
        self._require_renamed()
        return self._all.with_fields(fields)

    def split_settings(self, fields: Fields) -> dict[str, Any]:
        """Return the settings by which examples are held out, by dotted key; {} if none need be."""
        return {} if self._validating else split_settings(self.whole(fields))

    def splits(self, fields: Fields) -> Splits[Examples]:
        """Return the training and validation examples, loaded as `fields`.

        Validation uses `val_paths`, or else the data's own validation split, or else examples that
        are held out.
        """
        train = self.whole(fields)
        if unused := self._others():
            warn(f"Neither trained nor validated on: {_counts(unused)}.")
        if self._validating:
            return Splits(train, self._examples(self._validating).with_fields(fields))
        kept, held = split_rows(train)
        if not held:
            warn(
                "The data is too small to hold any out, so there is no validation. Give --val-data."
            )
            return Splits(train)
        return Splits(replace(train, parts=kept), replace(train, parts=held, note=", held out"))

    def for_evaluation(self) -> Examples:
        """Return each path's validation split, or all of its examples if it has none."""
        split = [found.train for found in self._found if found.val is not None]
        unscored = [(f"the training split, from {table.name(0)} on", table) for table in split]
        if unscored := [*unscored, *self._others()]:
            notify(Notice(f"Not scored: {_counts(unscored)}.", warning=False))
        return self._examples([f.train if f.val is None else f.val for f in self._found])

    def for_prediction(self) -> Examples:
        """Return every example of every split, in the order training, validation, others."""
        tables = []
        for found in self._found:
            tables += [found.train] if found.val is None else [found.train, found.val]
            for open_other in found.others.values():
                with suppress(NoData):  # such as a folder of notes beside the splits
                    tables.append(open_other())
        return self._examples(tables)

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
        if splits.train.remark:
            report.facts["read as"] = splits.train.remark
            notify(Notice(splits.train.remark, warning=False))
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
            size = sum(field.least_size for field in loaded.values())
            step = max(_CHECKED_AT_ONCE // max(size, 1), 1)
            step = 1 if any(field.varies for field in loaded.values()) else step
            for start in range(0, len(data), step):
                report.problems += _problems(data, range(start, min(start + step, len(data))))
        return report

    @property
    def _validating(self) -> list[Table]:
        """The tables that the user or the data itself has set aside for validation."""
        own = [found.val for found in self._found if found.val is not None]
        return [found.train if found.val is None else found.val for found in self._given] or own

    def _others(self) -> list[tuple[str, Table]]:
        """Return the name and the table of all that lies at the paths besides the two splits."""
        tables = []
        for name, open_other in (item for f in self._found for item in f.others.items()):
            try:
                with collected():
                    tables.append((name, open_other()))
            except NoData:
                pass
            except InputError as error:
                warn(f"{name} is not used, and cannot be read: {error}")
        return tables

    def _examples(self, tables: Sequence[Table]) -> Examples:
        """Return all rows of `tables` as one data set, with no fields chosen yet."""
        if not sum(map(len, tables)):
            raise InputError(f"There is no example in the {tables[0].kind}. Check the path.")
        parts = [(table, range(len(table))) for table in tables]
        return Examples(parts, self._options, {}, numbering=self._numbering)

    def _require_renamed(self) -> None:
        """Raise InputError if `data.rename` refers to a field that the data lacks."""
        known = [*self._found[0].train.fields, *(n for n in self.fields if n.endswith(LENGTH))]
        for name, key in self._options.rename.items():
            if field_name(key) not in known:
                raise InputError(
                    f"data.rename.{name}: the data has no '{key}'.{did_you_mean(key, known)} "
                    f"It has {name_some(known, 10)}."
                )


def _counts(tables: Sequence[tuple[str, Table]]) -> str:
    """Return the number of examples in each of `tables`, with its name, as one phrase."""
    return "; ".join(f"{counted(len(table), 'example')} ({name})" for name, table in tables)


def _problems(data: Examples, indices: range) -> list[str]:
    """Return a message for each example at `indices` that fails to load, or is not finite."""
    try:
        broken = non_finite(load_batch(data, data.fields, indices))
        problems = [f"{data.name(indices[0])}: '{name}' holds NaN or infinity." for name in broken]
    except InputError as error:
        problems = [str(error)]
    if problems and len(indices) > 1:
        return [text for index in indices for text in _problems(data, range(index, index + 1))]
    return problems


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
