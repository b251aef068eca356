"""pandas up to 0.25: its removed methods, and the arguments and defaults that have changed."""

import datetime
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from pandas._config import config

from graphkit.tf1_shim.old_libraries import era
from graphkit.tf1_shim.old_libraries.pandas_indexing import MixedIndexer, series_item, values
from graphkit.tf1_shim.old_libraries.views import Changes, Moved, moved
from graphkit.tf1_shim.overlay import added

# Kept here, because a program may replace these with functions that call ours.
_concat, _get_dummies = pd.concat, pd.get_dummies
_read_csv, _set_option = pd.read_csv, pd.set_option

#: The parameters that could be given by position, in their order.
_POSITIONS = {
    "drop": ("labels", "axis"),
    "dropna": ("axis", "how", "thresh", "subset", "inplace"),
    "drop_duplicates": ("subset", "keep", "inplace"),
    "any": ("axis",),
    "all": ("axis",),
    "pivot": ("index", "columns", "values"),
    "split": ("pat", "n", "expand"),
    "rsplit": ("pat", "n", "expand"),
}


def read_csv(filepath_or_buffer: Any, sep: str | None = ",", **options: Any) -> Any:
    """Read a table, with the keywords that have since been replaced."""
    if options.pop("delim_whitespace", False):
        sep = r"\s+"
    if options.get("delimiter") is None:
        options["sep"] = sep
    warn = options.pop("warn_bad_lines", True)
    if not options.pop("error_bad_lines", True):
        options["on_bad_lines"] = "warn" if warn else "skip"
    if isinstance(options.get("header"), int) and options["header"] == -1:
        options["header"] = None
    options.pop("infer_datetime_format", None)  # today's parser always does
    squeeze = options.pop("squeeze", False)
    table = _read_csv(filepath_or_buffer, **options)
    return table.squeeze("columns") if squeeze else table


def read_table(filepath_or_buffer: Any, sep: str | None = "\t", **options: Any) -> Any:
    return read_csv(filepath_or_buffer, sep, **options)


def concat(objs: Any, axis: Any = 0, join: str = "outer", **options: Any) -> Any:
    """`join_axes` holds the labels that the other axis is to have."""
    join_axes = options.pop("join_axes", None)
    joined = _concat(objs, axis=axis, join=join, **options)
    if join_axes is None:
        return joined
    return joined.reindex(join_axes[0], axis=0 if axis in (1, "columns") else 1)


def get_dummies(data: Any, *arguments: Any, dtype: Any = np.uint8, **options: Any) -> Any:
    """The columns hold numbers. Today's booleans would make `values` an array of objects."""
    return _get_dummies(data, *arguments, dtype=dtype, **options)


def set_option(*pairs: Any) -> None:
    """A column width of -1 means no limit, and a display option needs no prefix."""
    for name, value in zip(pairs[::2], pairs[1::2], strict=True):
        if name in ("max_rows", "max_columns", "precision"):
            name = f"display.{name}"
        _set_option(name, None if name.endswith("max_colwidth") and value == -1 else value)


def value_counts(values: Any, sort: bool = True, ascending: bool = False, **options: Any) -> Any:
    return pd.Series(values).value_counts(sort=sort, ascending=ascending, **options)


def by_keyword(name: str, self: Any, /, *arguments: Any, **options: Any) -> Any:
    """Call the method `name`, whose arguments must now be given by keyword."""
    names = _POSITIONS[name]
    if len(arguments) > len(names):
        raise TypeError(f"Give {name}() its arguments after {names[-1]} by keyword.")
    return getattr(self, name)(**dict(zip(names, arguments, strict=False)), **options)


def of_numbers(name: str, self: Any, /, **options: Any) -> Any:
    """Call a statistic such as `mean`, which leaves out the columns that are not numbers."""
    try:
        return getattr(self, name)(**options)
    except (TypeError, ValueError):
        return getattr(self, name)(**{"numeric_only": True, **options})


def sum_of_groups(self: Any, **options: Any) -> Any:
    """Columns of text are left out, unless there are no others."""
    sums = self.sum(**{"numeric_only": True, **options})
    return sums if len(sums.columns) else self.sum(**options)


def aggregate(name: str, self: Any, /, *arguments: Any, **options: Any) -> Any:
    """Call `agg` or `transform`, where NumPy's statistics stood for pandas's own.

    Those skip NaN, and their `std` and `var` divide by N - 1.
    """

    def translated(how: Any) -> Any:
        if isinstance(how, dict):
            return {key: translated(each) for key, each in how.items()}
        if isinstance(how, list | tuple):
            return type(how)(map(translated, how))
        return how.__name__ if any(how is each for each in (np.median, np.std, np.var)) else how

    return getattr(self, name)(*map(translated, arguments), **translated(options))


def groupby(self: Any, by: Any = None, *arguments: Any, **options: Any) -> Any:
    """Grouping by a list of one column gives plain keys, and not tuples of one."""
    if isinstance(by, list) and len(by) == 1 and isinstance(by[0], str):
        by = by[0]
    return self.groupby(by, *arguments, **options)


def fillna(self: Any, value: Any = None, method: str | None = None, **options: Any) -> Any:
    if method is None:
        return self.fillna(value, **options)
    if value is not None:
        raise ValueError("fillna takes a value or a method, but got both.")
    return getattr(self, {"pad": "ffill", "backfill": "bfill"}.get(method, method))(**options)


def replace(self: Any, *arguments: Any, **options: Any) -> Any:
    """A column whose text has all been replaced with numbers gets a numeric dtype."""
    if not options.get("inplace"):
        return self.replace(*arguments, **options).infer_objects()
    self.replace(*arguments, **options)
    self._update_inplace(self.infer_objects())
    return None


def replace_text(self: Any, pat: Any, repl: Any, *arguments: Any, **options: Any) -> Any:
    """`Series.str.replace`, where a pattern of more than one character is a regular expression."""
    is_literal = isinstance(pat, str) and len(pat) == 1 and isinstance(repl, str)
    return self.replace(pat, repl, *arguments, **{"regex": not is_literal, **options})


def _as_matrix(self: Any, columns: Any = None) -> np.ndarray:
    return np.asarray(values(self if columns is None else self.reindex(columns=columns)))


def _append_rows(
    self: Any,
    other: Any,
    ignore_index: bool = False,
    verify_integrity: bool = False,
    sort: Any = None,
) -> Any:
    """Return the frame with more rows: a frame, a series or a dict, or a list of those."""
    if isinstance(other, dict | pd.Series):
        row = pd.Series(other)
        if row.name is None and not ignore_index:
            raise TypeError("To append a row that has no name, pass ignore_index=True.")
        # The new columns of a single row came last, in alphabetical order.
        columns = self.columns.append(row.index.difference(self.columns))
        parts, sort = [row.reindex(columns).to_frame().T.infer_objects()], False
        parts[0].index.name = self.index.name
    elif isinstance(other, list) and other and not isinstance(other[0], pd.DataFrame):
        parts = [pd.DataFrame(other)]
        if parts[0].columns.isin(self.columns).all():
            parts = [parts[0].reindex(columns=self.columns)]
    else:
        parts = other if isinstance(other, list) else [other]
    parts = [self, *parts]
    if sort is None:
        sort = len({tuple(part.columns) for part in parts if len(part.columns)}) > 1
    joined = _concat(parts, ignore_index=ignore_index, verify_integrity=verify_integrity, sort=sort)
    # An empty frame's columns have the dtype `object`, which did not spread to floats.
    if self.empty:
        floats = joined.infer_objects().select_dtypes("floating")
        joined = joined.astype(floats.dtypes.to_dict())
    return joined


def _append_values(
    self: Any, to_append: Any, ignore_index: bool = False, verify_integrity: bool = False
) -> Any:
    parts = [self, *(to_append if isinstance(to_append, list | tuple) else [to_append])]
    parts = [part for part in parts if len(part)] or parts
    return _concat(parts, ignore_index=ignore_index, verify_integrity=verify_integrity)


def _get_value(self: Any, *labels: Any, takeable: bool = False) -> Any:
    return (self.iat if takeable else self.at)[labels if self.ndim == 2 else labels[0]]


def _set_value(self: Any, *labels_and_value: Any, takeable: bool = False) -> Any:
    *labels, value = labels_and_value
    (self.iat if takeable else self.at)[tuple(labels) if self.ndim == 2 else labels[0]] = value
    return self


def _from_csv(
    path: Any, header: Any = 0, sep: str = ",", index_col: Any = 0, **options: Any
) -> Any:
    return read_csv(
        path, sep, header=header, index_col=index_col, **{"parse_dates": True} | options
    )


_SHARED: dict[str, Any] = {
    "as_matrix": _as_matrix,
    "get_values": _as_matrix,
    "get_value": _get_value,
    "set_value": _set_value,
    "ix": property(MixedIndexer),
    "iteritems": lambda self: self.items(),
}
_MEMBERS: dict[type, dict[str, Callable[..., Any] | property]] = {
    pd.DataFrame: {
        **_SHARED,
        "append": _append_rows,
        "applymap": lambda self, func: self.map(func),
        "from_csv": staticmethod(_from_csv),
        "from_items": staticmethod(lambda items: pd.DataFrame(dict(items))),
    },
    pd.Series: {
        **_SHARED,
        "append": _append_values,
        "ravel": lambda self, order="C": _as_matrix(self),
        "nonzero": lambda self: self.to_numpy().nonzero(),
        "is_monotonic": property(lambda self: self.is_monotonic_increasing),
    },
    pd.Index: {"get_values": lambda self: self.to_numpy()},
}


@contextmanager
def restored(pandas: ModuleType) -> Iterator[None]:
    """Give pandas's classes their removed members, and keep text in columns of dtype `object`.

    Programs find their columns of text by that dtype.
    """
    with ExitStack() as stack:
        for owner, members in _MEMBERS.items():
            missing = {name: each for name, each in members.items() if not hasattr(owner, name)}
            stack.enter_context(added(owner, missing))
        stack.enter_context(added(pd.Series, {"__getitem__": series_item}))
        # `pd.set_option` would give a deprecation warning each time.
        future = config._global_config.get("future", {})
        if era.state.old_results and future.get("infer_string"):
            future["infer_string"] = False
            stack.callback(future.update, infer_string=True)
        yield


_CHANGED = (concat, read_csv, read_table, set_option)
MODULES = {
    "pandas": Changes(
        {"np": Moved("numpy"), "datetime": datetime.datetime, "value_counts": value_counts},
        changed={each.__name__: each for each in _CHANGED},
        reverted={"get_dummies": get_dummies},
    ),
    "pandas.io": Changes(),
    "pandas.io.json": Changes(moved("pandas", "json_normalize")),
    "pandas.io.parsers": Changes(changed={"read_csv": read_csv, "read_table": read_table}),
    "pandas.tools": Changes({"plotting": Moved("pandas.plotting")}, is_gone=True),
}
