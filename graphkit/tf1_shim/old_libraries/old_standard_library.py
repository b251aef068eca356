"""What Python's own library has removed since 3.6."""

import collections.abc
import html
import importlib.util
import inspect
import math
import random
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, NamedTuple

from graphkit.tf1_shim.old_libraries.views import Changes, Moved, moved


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def getargspec(func: Any) -> ArgSpec:
    """Describe a function's parameters, none of which may be keyword-only."""
    spec = inspect.getfullargspec(func)
    if spec.kwonlyargs:
        raise ValueError(f"{func} has keyword-only parameters. Use inspect.getfullargspec.")
    return ArgSpec(spec.args, spec.varargs, spec.varkw, spec.defaults)


def gcd(a: Any, b: Any) -> Any:
    """Return the greatest common divisor, with the sign of `b` unless that is 0."""
    return gcd(b, a % b) if b else a


def sample(population: Any, k: int, **options: Any) -> list[Any]:
    """The population may also be a set, a dict or an array."""
    if isinstance(population, collections.abc.Sequence):
        return random.sample(population, k, **options)
    if hasattr(population, "__array_interface__") and not hasattr(population, "iloc"):
        return [population[i] for i in random.sample(range(len(population)), k, **options)]
    return random.sample(tuple(population), k, **options)


def shuffle(x: Any, random: Any = None) -> None:
    """Shuffle in place. `random` is a function that gives the draws, from 0 up to 1."""
    if random is None:
        _shuffle(x)
        return
    for last in range(len(x) - 1, 0, -1):
        other = math.floor(random() * (last + 1))
        x[last], x[other] = x[other], x[last]


_shuffle = random.shuffle


def _whole(number: Any) -> Any:
    return int(number) if isinstance(number, float) and number.is_integer() else number


def randint(a: Any, b: Any) -> int:
    """The bounds may be floats with whole values."""
    return random.randrange(_whole(a), _whole(b) + 1)


def randrange(start: Any, stop: Any = None, step: Any = 1) -> int:
    """The bounds may be floats with whole values."""
    return random.randrange(_whole(start), _whole(stop), _whole(step))


def escape(s: str, quote: bool = False) -> str:
    """Escape text for HTML. `quote` adds double quotes, but never single ones."""
    escaped = html.escape(s, quote=False)
    return escaped.replace('"', "&quot;") if quote else escaped


def load_source(name: str, pathname: str) -> ModuleType:
    """Run the file at `pathname` as the module `name`."""
    loader = SourceFileLoader(name, pathname)
    spec = importlib.util.spec_from_file_location(name, pathname, loader=loader)
    assert spec
    module = sys.modules.setdefault(name, importlib.util.module_from_spec(spec))
    module.__file__ = pathname
    loader.exec_module(module)
    return module


def array_tostring(self: Any) -> bytes:
    return self.tobytes()


def array_fromstring(self: Any, buffer: bytes) -> None:
    self.frombytes(buffer)


def getchildren(self: Any) -> list[Any]:
    return list(self)


def getiterator(self: Any, tag: str | None = None) -> list[Any]:
    return list(self.iter(tag))


def is_alive(self: Any) -> bool:
    return self.is_alive()


_ABSTRACT_CLASSES = (
    "Awaitable Callable Collection Container Coroutine Generator Hashable ItemsView Iterable "
    "Iterator KeysView Mapping MappingView MutableMapping MutableSequence MutableSet Reversible "
    "Sequence Set Sized ValuesView"
)
_RANDOM: dict[str, Any] = {"sample": sample, "shuffle": shuffle}
MODULES = {
    "base64": Changes(
        {"encodestring": Moved("base64:encodebytes"), "decodestring": Moved("base64:decodebytes")}
    ),
    "cgi": Changes({"escape": escape}, is_gone=sys.version_info >= (3, 13)),
    "collections": Changes(moved("collections.abc", _ABSTRACT_CLASSES)),
    "fractions": Changes({"gcd": gcd}),
    "inspect": Changes({"getargspec": getargspec, "ArgSpec": ArgSpec}),
    "random": Changes(changed=_RANDOM),
    "time": Changes({"clock": Moved("time:process_time")}),
}
if sys.version_info >= (3, 12):
    _RANDOM.update(randint=randint, randrange=randrange)
    MODULES["imp"] = Changes(
        {"load_source": load_source, "new_module": ModuleType, "reload": importlib.reload},
        is_gone=True,
    )
