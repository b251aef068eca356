"""Built-in and standard functions whose results were different in Python 2."""

import decimal
import functools
import importlib
import io
import itertools
import math
import random
import sys
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Sequence, ValuesView
from typing import Any

from graphkit.tf1_shim.overlay import Overlay
from graphkit.tf1_shim.python2 import files, operators, strings

_BY_OLD_ORDER = functools.cmp_to_key(operators.cmp)
_VIEWS = (KeysView, ValuesView, ItemsView)
_EXACT = decimal.Context(prec=decimal.MAX_PREC, rounding=decimal.ROUND_HALF_UP)


def listed(value: Any) -> Any:
    """Return a view of a mapping's keys, values or items as a list, and anything else as it is."""
    return list(value) if isinstance(value, _VIEWS) else value


def map_(function: Any, *sequences: Iterable[Any]) -> list[Any]:
    """Act as `map`, which padded the shorter sequences with None."""
    if len(sequences) == 1:
        return list(sequences[0] if function is None else map(function, sequences[0]))
    rows = itertools.zip_longest(*sequences)
    return list(rows if function is None else itertools.starmap(function, rows))


def filter_(function: Any, sequence: Iterable[Any]) -> Any:
    """Act as `filter`, which kept the type of a string or a tuple."""
    kept = filter(function, sequence)
    if isinstance(sequence, str):
        return "".join(kept)
    return tuple(kept) if isinstance(sequence, tuple) else list(kept)


def round_(number: Any, ndigits: int = 0) -> float:
    """Act as `round`, which gave a float, and took halves away from zero."""
    number = float(number)
    if not math.isfinite(number):
        return number
    step = decimal.Decimal(1).scaleb(-int(ndigits))
    return float(_EXACT.quantize(decimal.Decimal(number), step))


def whole_float(rounding: Callable[[float], int]) -> Callable[[Any], float]:
    """Wrap `math.floor` or `math.ceil` to give a float, which a later `/` does not floor."""

    def call(number: Any) -> float:
        return float(rounding(number) if math.isfinite(number) else number)

    return call


def _in_old_order(function: Any, items: Sequence[Any], key: Any, **options: Any) -> Any:
    """Call `sorted`, `min` or `max`, with Python 2's order if the items have none today."""
    try:
        return function(items, key=key, **options)
    except TypeError as error:
        if not operators.is_unordered(error):
            raise
    return function(items, key=lambda item: _BY_OLD_ORDER(key(item) if key else item), **options)


def sorted_(iterable: Any, cmp: Any = None, key: Any = None, reverse: Any = False) -> list[Any]:
    """Act as `sorted`."""
    if cmp is None:
        return _in_old_order(sorted, list(iterable), key, reverse=bool(reverse))
    wrap = functools.cmp_to_key(cmp)
    return sorted(iterable, key=lambda item: wrap(key(item) if key else item), reverse=reverse)


def sort(items: list[Any], *arguments: Any, **options: Any) -> None:
    """Act as a list's method `sort`."""
    items[:] = sorted_(items, *arguments, **options)


def extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `min` or `max` to take None and mixed types."""

    def call(*values: Any, key: Any = None, **options: Any) -> Any:
        items = list(values[0]) if len(values) == 1 else values
        return _in_old_order(function, items, key, **options)

    return call


def isinstance_(value: Any, kinds: Any) -> bool:
    """Act as `isinstance`, for which `bytes` was `str`, and `file` a type."""
    if isinstance(kinds, tuple):
        return any(isinstance_(value, kind) for kind in kinds)
    if kinds is str or kinds is bytes:
        return isinstance(value, str | bytes)
    return isinstance(value, files.File | io.IOBase if kinds is files.open_file else kinds)


def iter_(source: Any, *sentinel: Any) -> Iterator[Any]:
    """Act as `iter`. A sentinel of "" also ends reads from a binary file."""
    if not sentinel:
        return iter(source)
    results = iter(source, sentinel[0])
    return itertools.takewhile(lambda result: not operators.equal(result, sentinel[0]), results)


def raw_input(prompt: Any = "") -> str:
    """Read a line from stdin."""
    return input(prompt)


def reload(module: Any) -> Any:
    """Act as `reload`. Programs reloaded `sys` only to get `setdefaultencoding` back."""
    return module if module is sys or isinstance(module, Overlay) else importlib.reload(module)


def exception(kind: Any, value: Any, traceback: Any = None) -> BaseException:
    """Return what `raise kind, value, traceback` raises."""
    while isinstance(kind, tuple):
        kind = kind[0]
    if isinstance(kind, BaseException) and value is None:
        error = kind
    elif not (isinstance(kind, type) and issubclass(kind, BaseException)):
        raise TypeError(f"exceptions must derive from BaseException, and {kind!r} does not")
    elif isinstance(value, kind):
        error = value
    else:
        error = (
            kind(*value) if isinstance(value, tuple) else kind() if value is None else kind(value)
        )
    return error if traceback is None else error.with_traceback(traceback)


def taking_bytes(function: Callable[..., Any], gives_text: bool = False) -> Callable[..., Any]:
    """Wrap a function of binary data to take str too, and optionally to give text as str."""

    def call(*arguments: Any, **options: Any) -> Any:
        result = function(*map(strings.as_bytes, arguments), **options)
        return strings.native(result) if gives_text else result

    return call


def signed_checksum(function: Callable[..., int], first: int) -> Callable[..., int]:
    """Wrap `crc32` or `adler32`, which gave 32 bits with a sign. `first` is its default start."""
    return lambda data, start=first: (function(strings.as_bytes(data), start) ^ 2**31) - 2**31


class OldRandom(random.Random):
    """Picks integers as Python 2 did, from the generator that the module `random` shares."""

    def _randbelow(self, limit: int) -> int:
        return int(random.random() * limit) if limit < 2**53 else random.randrange(limit)

    def shuffle(self, x: Any, random: Any = None) -> None:
        """Shuffle in place. `random` is a function that gives the draws, from 0 up to 1."""
        for last in reversed(range(1, len(x))):
            other = int(random() * (last + 1)) if random else self._randbelow(last + 1)
            x[last], x[other] = x[other], x[last]

    def randrange(self, start: Any, stop: Any = None, step: Any = 1) -> int:
        """Pick from a range, whose limits may be floats that are whole numbers."""
        limits = [n if n is None or n != int(n) else int(n) for n in (start, stop, step)]
        return super().randrange(*limits)

    def randint(self, a: Any, b: Any) -> int:
        """Pick from `a` to `b`, both included."""
        return self.randrange(a, b + 1)

    def sample(self, population: Any, k: int) -> list[Any]:  # type: ignore[override]
        """Pick `k` different elements. The population may be a set, a dict or an array."""
        is_sequence = isinstance(population, Sequence)
        return super().sample(population if is_sequence else list(population), k)
