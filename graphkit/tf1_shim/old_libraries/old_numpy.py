"""NumPy 1.13 to 1.18: its removed names, and the arguments that it accepted."""

import builtins
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, update_wrapper
from types import GeneratorType, ModuleType
from typing import Any

import numpy as np

# Imported by name, because programs replace `np.load` with a function that calls ours.
from numpy import array as _array, asarray as _asarray, load as _load, sum as _sum

from graphkit.tf1_shim.old_libraries import era
from graphkit.tf1_shim.old_libraries.numpy_arrays import block, giving_arrays
from graphkit.tf1_shim.old_libraries.views import Changes, Moved, moved


def _is_ragged(error: Exception) -> bool:
    return "inhomogeneous shape" in str(error)


def _converted_leniently(error: Exception, values: Any, dtype: Any, **options: Any) -> Any:
    """Return the array that NumPy 1 made of `values`, where today's raised `error`."""
    if dtype is None and _is_ragged(error):
        return _array(values, object, **options)
    if isinstance(error, OverflowError) and "out of bounds for" in str(error):
        return _array(values, np.int64, **options).astype(dtype)
    raise error


def array(object: Any, dtype: Any = None, copy: Any = True, **options: Any) -> Any:
    """Rows of unequal length give an array of objects, and `copy=False` copies if it must."""
    try:
        if copy and not options:
            return _array(object, dtype)
        return _array(object, dtype, copy=True if copy else None, **options)
    except (ValueError, OverflowError) as error:
        return _converted_leniently(error, object, dtype, **options)


def asarray(a: Any, dtype: Any = None, order: Any = None, **options: Any) -> Any:
    """Rows of unequal length give an array of objects."""
    try:
        return _asarray(a, dtype, order, **options) if options else _asarray(a, dtype, order)
    except (ValueError, OverflowError) as error:
        return _converted_leniently(error, a, dtype, order=order)


def _accepting_ragged(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Call `function`, and if it refuses a ragged list, again with that as an array of objects."""

    def converted(value: Any) -> Any:
        return asarray(value) if isinstance(value, list | tuple) else value

    try:
        return function(*arguments, **options)
    except ValueError as error:
        if not _is_ragged(error):
            raise
    return function(*map(converted, arguments), **{k: converted(v) for k, v in options.items()})


def _saving_ragged(function: Callable[..., Any], /, file: Any, *arrays: Any, **named: Any) -> None:
    """Convert lists before saving starts, since a second attempt would append to an open file."""
    arrays = tuple(asarray(a) if isinstance(a, list | tuple) else a for a in arrays)
    named = {key: asarray(a) if isinstance(a, list | tuple) else a for key, a in named.items()}
    named.pop("fix_imports", None)
    function(file, *arrays, **named)


def _accepting_iterators(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Call a function such as `np.vstack` with a generator, a `map` or a dict's values."""
    if arguments and not hasattr(arguments[0], "__getitem__"):
        arguments = (list(arguments[0]), *arguments[1:])
    return _accepting_ragged(function, *arguments, **options)


def _with_keywords(
    function: Callable[..., Any], renamed: Mapping[str, str], /, *arguments: Any, **options: Any
) -> Any:
    return function(*arguments, **{renamed.get(key, key): value for key, value in options.items()})


def _wrapped(wrapper: Callable[..., Any], owner: Any, names: str, *settings: Any) -> dict[str, Any]:
    """Return `owner`'s functions called `names` inside `wrapper`, in a form that can be pickled."""
    functions = {name: getattr(owner, name) for name in names.split()}
    return {
        name: update_wrapper(partial(wrapper, function, *settings), function, updated=())
        for name, function in functions.items()
    }


def load(file: Any, mmap_mode: Any = None, allow_pickle: bool = True, **options: Any) -> Any:
    """Pickled arrays are allowed, as before NumPy 1.16.3, also those that Python 2 wrote."""
    start = file.tell() if hasattr(file, "tell") else None
    try:
        return _load(file, mmap_mode, allow_pickle, **options)
    except UnicodeError:
        if "encoding" in options:
            raise
    if start is not None:
        file.seek(start)
    return _load(file, mmap_mode, allow_pickle, encoding="latin1", **options)


def fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
    """Without `sep`, return a writable copy of binary data."""
    if sep:
        return np.fromstring(string, dtype, count, sep=sep)
    return np.frombuffer(
        string.encode() if isinstance(string, str) else string, dtype, count
    ).copy()


def linspace(start: Any, stop: Any, num: Any = 50, *arguments: Any, **options: Any) -> Any:
    """A float `num` is rounded towards zero."""
    return np.linspace(start, stop, int(num), *arguments, **options)


def reshape(a: Any, newshape: Any = None, order: Any = "C", **options: Any) -> Any:
    return np.reshape(a, options.pop("shape", newshape), order=order, **options)


def sum_(a: Any, *arguments: Any, **options: Any) -> Any:
    """A generator is summed by Python."""
    if isinstance(a, GeneratorType):
        return sum(a)
    return _accepting_ragged(_sum, a, *arguments, **options)


def unique(ar: Any, *arguments: Any, **options: Any) -> Any:
    """The inverse is flat, whatever the shape of `ar`."""
    found = np.unique(asarray(ar) if isinstance(ar, list) else ar, *arguments, **options)
    return (found[0], *map(np.ravel, found[1:])) if isinstance(found, tuple) else found


def lstsq(a: Any, b: Any, rcond: float | None = -1) -> Any:
    """By default only singular values below the machine's precision count as zero."""
    return np.linalg.lstsq(a, b, rcond)


def solve(a: Any, b: Any) -> Any:
    """With `a` of [..., M, M], a `b` of one dimension less is a stack of vectors."""
    if np.ndim(b) == np.ndim(a) - 1:
        return np.linalg.solve(a, _asarray(b)[..., None])[..., 0]
    return np.linalg.solve(a, b)


def set_printoptions(*arguments: Any, **options: Any) -> None:
    """A `threshold` of NaN or "nan" prints whole arrays."""
    if str(options.get("threshold")) == "nan":
        options["threshold"] = math.inf
    np.set_printoptions(*arguments, **options)


def asfarray(a: Any, dtype: Any = np.float64) -> Any:
    return _asarray(a, dtype if np.issubdtype(dtype, np.inexact) else np.float64)


def asscalar(a: Any) -> Any:
    return a.item()


def alen(a: Any) -> int:
    return len(array(a, copy=False, ndmin=1))


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    return np.isin(ar1, ar2, assume_unique, invert).ravel()


def issubsctype(first: Any, second: Any) -> bool:
    types = [each.dtype if isinstance(each, np.ndarray) else each for each in (first, second)]
    return np.issubdtype(*types)


class _Casts:
    """`np.cast`, where `np.cast[dtype](values)` is a new array."""

    def __getitem__(self, dtype: Any) -> Callable[[Any], Any]:
        return lambda values: _asarray(values).astype(dtype)


@contextmanager
def restored(numpy: ModuleType) -> Iterator[None]:
    """Print a list as `[1.0]` and not `[np.float32(1.0)]`, since programs write it to files."""
    before = np.get_printoptions()["legacy"]
    if era.state.old_results:
        np.set_printoptions(legacy=before or "1.25")
    try:
        yield
    finally:
        np.set_printoptions(legacy=before)


_REMOVED = {
    **{name: getattr(builtins, name) for name in ("float", "int", "object", "str", "complex")},
    **dict.fromkeys(["Inf", "Infinity", "infty", "PINF"], np.inf),
    **dict.fromkeys(["NaN", "NAN"], np.nan),
    **dict.fromkeys(["complex_", "cfloat"], np.complex128),
    **moved("numpy.exceptions", "AxisError ComplexWarning RankWarning VisibleDeprecationWarning"),
    "NINF": -np.inf,
    "PZERO": 0.0,
    "NZERO": -0.0,
    "unicode": str,
    "unicode_": np.str_,
    "string_": np.bytes_,
    "float_": np.float64,
    "longfloat": np.longdouble,
    "singlecomplex": np.complex64,
    "bool8": np.bool_,
    "int0": np.intp,
    "uint0": np.uintp,
    "typeDict": np.sctypeDict,
    "sctypes": {
        "int": [np.int8, np.int16, np.int32, np.int64],
        "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
        "float": [np.float16, np.float32, np.float64, np.longdouble],
        "complex": [np.complex64, np.complex128, np.clongdouble],
        "others": [bool, object, bytes, str, np.void],
    },
    "product": np.prod,
    "cumproduct": np.cumprod,
    "alltrue": np.all,
    "sometrue": np.any,
    "round_": np.round,
    "trapz": np.trapezoid,
    "mat": np.asmatrix,
    "msort": partial(np.sort, axis=0),
    "row_stack": np.vstack,
    "cast": _Casts(),
    "math": math,
    "warnings": Moved("warnings"),
    **{each.__name__: each for each in (alen, asfarray, asscalar, in1d, issubsctype)},
}
_CHANGED = {
    "sum": update_wrapper(partial(sum_), _sum, updated=()),
    **{each.__name__: each for each in (array, asarray, block, fromstring, linspace, reshape)},
    "set_printoptions": set_printoptions,
    **_wrapped(_accepting_ragged, np, "unique"),
    **_wrapped(_accepting_ragged, np, "append asanyarray copy delete ndim shape size take"),
    **_wrapped(_accepting_ragged, np, "array_split split"),
    **_wrapped(_accepting_iterators, np, "column_stack dstack hstack stack vstack"),
    **_wrapped(giving_arrays, np, "broadcast_arrays gradient meshgrid"),
    **_wrapped(_saving_ragged, np, "save savez savez_compressed"),
    **_wrapped(
        _with_keywords,
        np,
        "nanpercentile nanquantile percentile quantile",
        {"interpolation": "method"},
    ),
}
# `from numpy import *` used to leave these built-in names alone. `np.max(a, b)` is not `max(a, b)`.
_NOT_EXPORTED = {"abs", "bool", "complex", "float", "int", "long", "max", "min", "object", "pow"}
_NOT_EXPORTED |= {"round", "str", "unicode", "warnings"}
# Importing these is slow, or needs other packages.
_NOT_EXPORTED |= {"core", "f2py", "test", "testing", "typing"}
_EXPORTED = sorted(name for name in {*np.__all__, *_REMOVED} - _NOT_EXPORTED if name[0] != "_")
_INNER_MODULES = "arraypad arraysetops function_base index_tricks shape_base twodim_base type_check"

MODULES = {
    "numpy": Changes(
        _REMOVED,
        _CHANGED,
        {"__all__": _EXPORTED, "bool": bool, "long": int, "load": load, "unique": unique},
    ),
    "numpy.random": Changes(changed=_wrapped(_accepting_ragged, np.random, "choice permutation")),
    "numpy.linalg": Changes(
        {"linalg": Moved("numpy.linalg")}, reverted={"lstsq": lstsq, "solve": solve}
    ),
    # Old pickles name these modules, so they must really be imported.
    "numpy.core": Changes(
        changed={name: Moved(f"numpy.core.{name}") for name in ("multiarray", "numeric", "umath")}
    ),
    "numpy.lib": Changes(fallback="numpy"),
    **{
        f"numpy.lib.{name}": Changes(fallback="numpy", is_gone=True)
        for name in _INNER_MODULES.split()
    },
}
