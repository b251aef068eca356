"""Which rows of a user's tables are held out, where the data has no validation split."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from graphkit.data import kinship
from graphkit.data.dataset import Field, spread
from graphkit.data.held_out import LARGEST_WHOLE_GROUP, Block, block_length, choose_held_out
from graphkit.data.kinship import NO_CLASSES
from graphkit.errors import InputError, did_you_mean
from graphkit.imported.data.arrays import ArrayTable
from graphkit.imported.data.examples import Examples, Part
from graphkit.imported.data.pictures import ClassFolders, ImagesWithMasks
from graphkit.imported.data.table import Table
from graphkit.imported.options import LABEL
from graphkit.imported.running import load_batch
from graphkit.imported.source.placeholders import NAMED_LIKE_LABELS

#: Labels are looked for in at most this many rows of arrays, or of tables that parse whole rows.
_MOST_ARRAY_ROWS, _MOST_PARSED_ROWS, _MOST_PARSED_BYTES = 2_000_000, 100_000, 2**28
_SAMPLED_ROWS, _MOST_FIELDS_TRIED, _VALUES_AT_ONCE = 64, 4, 2**16
_FEWEST_FOR_A_TAIL = 10  # files with one name that are taken for a class, not for a clip


def split_settings(data: Examples) -> dict[str, Any]:
    """Return `data.split_block` and `data.split_by` for all of a run's `data`, by dotted key."""
    block, by = data.options.split_block or block_length(len(data)), data.options.split_by
    if by not in (None, NO_CLASSES, *data.stored):
        raise InputError(
            f"data.split_by: the data has no field '{by}'.{did_you_mean(str(by), data.stored)} "
            f"Name one that holds classes, or give {NO_CLASSES}."
        )
    if by is None and any(isinstance(table, ClassFolders) for table, _ in data.parts):
        by = None if block == "tail" else LABEL
    elif by is None and block != "tail":
        by = next((name for name in _candidates(data) if _is_needed(data, name, block)), NO_CLASSES)
    return {"data.split_block": block, "data.split_by": by}


def split_rows(data: Examples) -> tuple[list[Part], list[Part]]:
    """Return the parts of `data` to train on and those to validate on. No part is empty."""
    settings = split_settings(data)
    block, by = settings["data.split_block"], settings["data.split_by"]
    kept, held = [], []
    for table, _ in data.parts:
        classes = _classes(data, table, by)
        chosen = choose_held_out(len(table), block, classes=classes, groups=_groups(table, classes))
        cut = len(table) - np.count_nonzero(chosen)
        if classes is None and chosen[cut:].all():  # ranges are quicker to read
            own: tuple[Any, Any] = range(cut), range(cut, len(table))
        else:
            own = np.flatnonzero(~chosen), np.flatnonzero(chosen)
        kept.append((table, own[0]))
        held += [(table, own[1])] if len(own[1]) else []
    return kept, held


def _candidates(data: Examples) -> list[str]:
    """Return the fields of `data` that may hold classes, those that are named like labels first."""
    if any(isinstance(table, ImagesWithMasks) for table, _ in data.parts):
        return [LABEL]
    size = sum(field.least_bytes for field in data.stored.values()) * len(data)
    is_quick = all(isinstance(table, ArrayTable) for table, _ in data.parts)
    if len(data) > _MOST_ARRAY_ROWS or (
        not is_quick and (len(data) > _MOST_PARSED_ROWS or size > _MOST_PARSED_BYTES)
    ):
        return []
    names = [
        name for name, field in data.fields.items() if len(field.shape) < 2 and not field.varies
    ]
    names.sort(key=lambda name: not NAMED_LIKE_LABELS.search(name))
    sample = spread(len(data), _SAMPLED_ROWS)
    likely = (name for name in names if _holds_classes(data, name, sample))
    return [name for name, _ in zip(likely, range(_MOST_FIELDS_TRIED), strict=False)]


def _holds_classes(data: Examples, name: str, indices: list[int]) -> bool:
    """Return whether the field `name` is a whole number, a string or one-hot at `indices`."""
    with suppress(InputError):  # checking the data reports it
        values = _load(data, name, indices)
        if values.shape[1] > 1:
            return not values.dtype.hasobject and bool(
                ((values == 1).sum(1) == 1).all() and ((values != 0).sum(1) == 1).all()
            )
        return values.dtype.kind != "f" or np.array_equal(values, values.round())
    return False


def _is_needed(data: Examples, name: str, block: Block) -> bool:
    """Return whether blocks alone would split the classes in the field `name` unevenly."""
    for table, _ in data.parts:
        with suppress(InputError):
            classes = _classes(data, table, name)
            if classes is None or not 1 <= classes.max() < len(table) / 2:
                continue
            if isinstance(table, ImagesWithMasks):
                if kinship.sorted_by_masks(classes):
                    return True
            elif kinship.lie_in_runs(classes) or kinship.is_lopsided(
                classes, choose_held_out(len(table), block)
            ):
                return True
    return False


def _classes(data: Examples, table: Table, name: str | None) -> np.ndarray | None:
    """Return the class [rows] of each row of `table`, one of `data`'s, or None to use no classes.

    They are the values of the field `name`, numbered from 0. Class folders always have their own.
    """
    if isinstance(table, ClassFolders):
        return table.labels
    if name is None or name == NO_CLASSES or not len(table):
        return None
    if isinstance(table, ImagesWithMasks):
        return kinship.mask_classes(len(table), lambda row: _shown(table, row))
    own = replace(data, parts=[(table, range(len(table)))])
    step = max(_VALUES_AT_ONCE // _field(data, name).least_size, 1)
    chunks = (range(start, min(start + step, len(own))) for start in range(0, len(own), step))
    loaded = (_load(own, name, chunk) for chunk in chunks)
    values = np.concatenate([v.argmax(1) if v.shape[1] > 1 else v[:, 0] for v in loaded])
    return np.searchsorted(np.unique(values), values).astype(np.int32)


def _groups(table: Table, classes: np.ndarray | None) -> np.ndarray | None:
    """Return numbers [rows] that are equal for the frames of one clip, or None if unknown."""
    if table.files:
        if not isinstance(table, ClassFolders):
            return kinship.name_groups(table.files, _FEWEST_FOR_A_TAIL - 1)
        # Inside a class folder, a common name cannot be that of a class.
        sizes = np.bincount(table.labels)[table.labels]
        return kinship.name_groups(table.files, LARGEST_WHOLE_GROUP * sizes)
    if classes is not None and kinship.lie_in_runs(classes):
        return kinship.run_numbers(classes)
    return None


def _shown(table: ImagesWithMasks, row: int) -> list[int]:
    """Return the values in the mask of example `row`, or [] if it cannot be read."""
    with suppress(InputError):  # checking the data reports it
        return np.unique(table.mask(row)).tolist()
    return []


def _field(data: Examples, name: str) -> Field:
    return data.fields.get(name) or data.stored[name]


def _load(data: Examples, name: str, indices: Any) -> np.ndarray:
    """Return the field `name` of the examples at `indices`, flattened to [N, values]."""
    fields = {name: _field(data, name)}
    return load_batch(data.with_fields(fields), fields, indices)[name].reshape(len(indices), -1)
