"""The functions that rewritten files call. Each leaves objects of other types as they are.

No library is imported here: a program may set variables such as OMP_NUM_THREADS before its own
import of NumPy.
"""

import functools
import importlib
import re
import sys
from collections.abc import Callable
from typing import Any

from graphkit.tf1_shim.old_libraries import era

_ARRAYS = ("numpy:ndarray", "numpy:generic")
_TABLES = ("pandas:DataFrame", "pandas:Series")
_TEXT = ("pandas.core.strings.accessor:StringMethods",)
_GROUPS = ("pandas.core.groupby:DataFrameGroupBy",)
_ANY_GROUPS = ("pandas.core.groupby:GroupBy",)
_ELEMENTS = ("xml.etree.ElementTree:Element", "xml.etree.ElementTree:ElementTree")
_CANVASES = ("matplotlib.backend_bases:FigureCanvasBase",)
STATISTICS = ("corr", "cov", "mean", "median", "std", "var")

#: Rows of (methods, their classes, the function of this package that acts as they did). A function
#: that serves several methods takes the method's name first.
_METHODS: list[tuple[tuple[str, ...], tuple[str, ...], str]] = [
    (("tostring",), _ARRAYS, "numpy_arrays:tostring"),
    (("itemset",), _ARRAYS, "numpy_arrays:itemset"),
    (("newbyteorder",), _ARRAYS, "numpy_arrays:newbyteorder"),
    (("widened",), _ARRAYS, "numpy_arrays:widened"),
    (("[list]",), ("numpy:ndarray",), "numpy_arrays:ListIndexer"),
    (("ptp",), _ARRAYS, "numpy_arrays:ptp"),
    (("tostring",), ("array:array",), "old_standard_library:array_tostring"),
    (("fromstring",), ("array:array",), "old_standard_library:array_fromstring"),
    (("getchildren",), _ELEMENTS, "old_standard_library:getchildren"),
    (("getiterator",), _ELEMENTS, "old_standard_library:getiterator"),
    (("isAlive",), ("threading:Thread",), "old_standard_library:is_alive"),
    (("get_cmap",), ("types:ModuleType",), "old_matplotlib:get_cmap_of"),
    (("hist",), ("types:ModuleType", "matplotlib.axes:Axes"), "old_matplotlib:hist"),
    (("gca",), ("matplotlib.figure:Figure",), "old_matplotlib:gca"),
    (("set_window_title",), _CANVASES, "old_matplotlib:set_window_title"),
    (("tostring_rgb",), _CANVASES, "old_matplotlib:tostring_rgb"),
    (("resize",), ("PIL.Image:Image",), "old_pillow:resize"),
    (
        ("all", "any", "drop", "drop_duplicates", "dropna", "pivot"),
        _TABLES,
        "old_pandas:by_keyword",
    ),
    (("rsplit", "split"), _TEXT, "old_pandas:by_keyword"),
    (STATISTICS, ("pandas:DataFrame", *_GROUPS), "old_pandas:of_numbers"),
    (("agg", "aggregate", "transform"), (*_TABLES, *_ANY_GROUPS), "old_pandas:aggregate"),
    (("sum",), _GROUPS, "old_pandas:sum_of_groups"),
    (("groupby",), ("pandas:DataFrame",), "old_pandas:groupby"),
    (("fillna",), _TABLES, "old_pandas:fillna"),
    (("replace",), _TABLES, "old_pandas:replace"),
    (("replace",), _TEXT, "old_pandas:replace_text"),
    (("values",), (*_TABLES, "pandas:Index"), "pandas_indexing:values"),
    (("[]",), ("pandas:DataFrame",), "pandas_indexing:ColumnWriter"),
]
#: These give another result than today's methods, where the others only accept more.
_OTHER_RESULTS = (
    "resize",
    "aggregate",
    "sum_of_groups",
    "groupby",
    "replace",
    "replace_text",
    "ColumnWriter",
    "ListIndexer",
)
_CONVERSION = re.compile(r"%[-+ #0]*[\d.]*[hlL]?(.)")


def _find_old_method(kind: type, name: str) -> Callable[..., Any] | None:
    for names, classes, path in _METHODS:
        if name in names and any(_is_subclass(kind, each) for each in classes):
            file, _, attribute = path.partition(":")
            if attribute in _OTHER_RESULTS and not era.state.old_results:
                return None
            function = getattr(importlib.import_module(f"{__package__}.{file}"), attribute)
            return functools.partial(function, name) if len(names) > 1 else function
    return None


def _is_subclass(kind: type, path: str) -> bool:
    """Return whether `kind` derives from the class at "module:name", without importing that."""
    module, _, name = path.partition(":")
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


# Rewritten code asks these in its loops.
_old_method: Any = functools.lru_cache(4096)(_find_old_method)
_is_array: Callable[[type], bool] = functools.lru_cache(4096)(
    lambda kind: _is_subclass(kind, "numpy:ndarray")
)


def forget_methods() -> None:
    """Make later calls follow a change of `era`."""
    _old_method.cache_clear()


def member(owner: Any, name: str) -> Any:
    """Return the method `owner.name` as it was."""
    method = _old_method(type(owner), name)
    return getattr(owner, name) if method is None else functools.partial(method, owner)


def values(owner: Any) -> Any:
    """Return `owner.values` as it was."""
    getter = _old_method(type(owner), "values")
    return owner.values if getter is None else getter(owner)


def columns(owner: Any) -> Any:
    """Return `owner`, or for a DataFrame a stand-in whose columns write to it."""
    writer = _old_method(type(owner), "[]")
    return owner if writer is None else writer(owner)


def indexed_by_list(owner: Any) -> Any:
    """Return `owner`, or for an array a stand-in that takes a list of indices, one per axis."""
    indexer = _old_method(type(owner), "[list]")
    return owner if indexer is None else indexer(owner)


def is_single(value: Any) -> bool:
    """Return whether `value` is an array of one element, which NumPy used to take as a number."""
    return _is_array(type(value)) and value.size == 1


def number(value: Any) -> Any:
    """Return the element of an array that has only one, and any other value unchanged."""
    return value.item() if _is_array(type(value)) and value.size == 1 else value


def numbers(template: str, arguments: Any) -> Any:
    """Return the right side of `template % arguments`, with `number` applied for %d or %f."""
    given = arguments if isinstance(arguments, tuple) else (arguments,)
    if not any(map(is_single, given)):
        return arguments
    kinds = [kind for kind in _CONVERSION.findall(template) if kind != "%"]
    if len(kinds) != len(given):
        return arguments
    pairs = zip(kinds, given, strict=True)
    return tuple(each if kind in "ars" else number(each) for kind, each in pairs)


def widened(value: Any, operand: int) -> Any:
    """Return `value` in the dtype that NumPy 1 chose for arithmetic with the integer `operand`."""
    widen = _old_method(type(value), "widened")
    return value if widen is None else widen(value, operand)


def index(key: Any) -> Any:
    """Return a list that holds slices as the tuple that NumPy took it for."""
    has_slices = isinstance(key, list) and any(isinstance(each, slice) for each in key)
    return tuple(key) if has_slices else key


def image_and_contours(
    find_contours: Callable[..., Any], /, *arguments: Any, **options: Any
) -> Any:
    """Return the three results of OpenCV 3's `findContours`, of which the first was the image."""
    found = find_contours(*arguments, **options)
    if len(found) == 3:
        return found
    return (arguments[0] if arguments else options["image"], list(found[0]), found[1])
