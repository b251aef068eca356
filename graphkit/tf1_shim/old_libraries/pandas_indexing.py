"""How pandas up to 0.25 read and wrote parts of a table: `ix`, `values` and chained assignment."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer, is_list_like, is_number, is_numeric_dtype, is_scalar

from graphkit.tf1_shim.old_libraries.members import member

_series_item = pd.Series.__getitem__


def _is_positional(key: Any, labels: pd.Index) -> bool:
    """Return whether `key` is made of integers, on an axis whose labels are not numbers."""
    first_level = labels.levels[0] if isinstance(labels, pd.MultiIndex) else labels
    if isinstance(first_level, pd.CategoricalIndex):
        first_level = first_level.categories
    if is_numeric_dtype(first_level) or "integer" in first_level.inferred_type:
        return False
    if isinstance(key, slice):
        return all(end is None or is_integer(end) for end in (key.start, key.stop))
    if isinstance(key, tuple):
        return False
    return np.asarray(key).dtype.kind in "iu" if is_list_like(key) else is_integer(key)


def series_item(self: pd.Series, key: Any) -> Any:
    """`series[key]`, where an integer that cannot be a label is a position."""
    try:
        return _series_item(self, key)
    except KeyError:
        if self.empty or not _is_positional(key, self.index):
            raise
    try:
        return self.iloc[key]
    except IndexError:
        raise KeyError(key) from None  # `Series.get` expects this kind


class MixedIndexer:
    """`table.ix[rows, columns]`. Integers are positions, except on an axis of numeric labels."""

    def __init__(self, table: Any) -> None:
        self._table = table

    def __getitem__(self, key: Any) -> Any:
        table = self._table
        if table.ndim == 2 and isinstance(key, tuple):
            key, columns = key
            indexer = table.iloc if _is_positional(columns, table.columns) else table.loc
            table = indexer[:, columns]
        return (table.iloc if _is_positional(key, table.index) else table.loc)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        table = self._table
        keys = key if table.ndim == 2 and isinstance(key, tuple) else (key,)
        labels = tuple(map(_as_labels, keys, table.axes))
        table.loc[labels if len(labels) > 1 else labels[0]] = value


def _as_labels(key: Any, axis: pd.Index) -> Any:
    if not _is_positional(key, axis):
        return key
    if axis.is_unique and not isinstance(key, slice):
        return axis[key]
    if not axis.is_unique and not isinstance(key, slice):
        raise NotImplementedError(f"ix[{key!r}] = ... is by position among equal labels. Use iloc.")
    chosen = np.zeros(len(axis), bool)
    chosen[key] = True
    return axis[key] if axis.is_unique else chosen


def values(table: Any) -> Any:
    """Return `table.values` as an array that can be written to, as programs do to shuffle it."""
    if table.ndim == 2:
        table._consolidate_inplace()
        # Today a frame from `drop` or `rename` shares memory with its source until it is changed.
        if len(table._mgr.blocks) == 1 and not table._mgr._has_no_reference_block(0):
            table._mgr = table._mgr.copy(deep=True)
    array = table.values
    if not isinstance(array, np.ndarray) or array.flags.writeable:
        return array
    try:
        array.flags.writeable = True
    except ValueError:  # the memory itself is read-only
        return array.copy()
    return array


class ColumnWriter:
    """Stands for `frame` in `frame["a"][rows] = value` and `frame.a.fillna(0, inplace=True)`.

    These changed the frame. Today they change a copy of the column.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self.__frame = frame

    def __getitem__(self, key: Any) -> Any:
        found = self.__frame[key]
        is_column = isinstance(found, pd.Series) and isinstance(key, Hashable)
        return _Column(self.__frame, key) if is_column else found

    def __getattr__(self, name: str) -> Any:
        if name in self.__frame.columns and not hasattr(type(self.__frame), name):
            return self[name]
        return getattr(self.__frame, name)


class _Column:
    """A frame's column, or one of that column's indexers, which passes changes on to the frame."""

    def __init__(self, frame: pd.DataFrame, name: Hashable, indexer: str | None = None) -> None:
        self._frame, self._name, self._indexer = frame, name, indexer

    def __getattr__(self, name: str) -> Any:
        if name in ("at", "iat", "iloc", "ix", "loc"):
            return _Column(self._frame, self._name, name)
        return self._in_place(name)

    def __getitem__(self, key: Any) -> Any:
        return self._indexed(self._frame[self._name])[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        frame = self._frame
        if self._indexer is None and _is_positional(key, frame.index):
            self.iloc[key] = value
        elif is_scalar(key) and is_number(value) and self._write_cell(key, value):
            return
        else:
            column = frame[self._name].copy()
            try:
                self._indexed(column)[key] = value
            except TypeError:  # the value needs a wider dtype
                column = column.astype(object)
                self._indexed(column)[key] = value
                column = column.infer_objects()
            frame[self._name] = column

    def _write_cell(self, key: Any, value: Any) -> bool:
        """Write one existing cell without copying its column. Return whether that was possible.

        A fraction in a column of integers raises TypeError: some versions cut it off, others not.
        """
        frame = self._frame
        if self._indexer in ("iat", "iloc"):
            frame.iloc[key, frame.columns.get_loc(self._name)] = value
        elif key in frame.index:
            frame.loc[key, self._name] = value
        else:
            return False
        return True

    def _indexed(self, column: pd.Series) -> Any:
        return getattr(column, self._indexer) if self._indexer else column

    def _in_place(self, method: str) -> Callable[..., Any]:
        def call(*arguments: Any, inplace: bool, **options: Any) -> Any:
            changed = member(self._frame[self._name], method)(*arguments, **options)
            if not inplace:
                return changed
            # Methods that drop or reorder rows never reached the frame.
            if changed.index.equals(self._frame.index):
                self._frame[self._name] = changed
            return None

        return call
