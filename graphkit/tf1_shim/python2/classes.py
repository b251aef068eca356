"""Special methods that Python 2 called by other names."""

import abc
import operator
from collections.abc import Callable
from typing import Any

#: A class that defines one of these needs `adapt_class`.
SPECIAL = frozenset(
    ["next", "__nonzero__", "__cmp__", "__eq__", "__div__", "__getslice__", "__call__"]
)


def adapt_class(cls: Any) -> Any:
    """Give a new class today's special methods for the old ones that it defines."""
    own = dict(vars(cls))
    inherited = getattr(cls, "__next__", None)
    lacks_next = inherited is None or getattr(inherited, "__isabstractmethod__", False)
    if callable(own.get("next")) and lacks_next:
        cls.__next__ = lambda self: self.next()
    if "__nonzero__" in own and "__bool__" not in own:
        cls.__bool__ = lambda self: bool(self.__nonzero__())
    if "__cmp__" in own:
        for name in ("__lt__", "__le__", "__eq__", "__ne__", "__gt__", "__ge__"):
            if getattr(cls, name) is getattr(object, name):
                setattr(cls, name, _from_cmp(getattr(operator, name)))
    if "__eq__" in own and cls.__ne__ is object.__ne__:  # `!=` did not ask `__eq__`
        cls.__ne__ = lambda self, other: NotImplemented
    if "__eq__" in own and own.get("__hash__", True) is None:  # `__eq__` used to leave it alone
        cls.__hash__ = cls.__mro__[1].__hash__
    if "__div__" in own and not hasattr(cls, "__truediv__"):  # for libraries that divide it
        cls.__truediv__ = cls.__div__
    if "__getslice__" in own:
        cls.__getitem__ = _with_slices(getattr(cls, "__getitem__", None))
    if "__call__" in own:
        keep_compiled(cls)
    return abc.update_abstractmethods(cls)


def keep_compiled(function: Any) -> Any:
    """Stop AutoGraph from compiling `function` anew from its file, with Python 3's meaning.

    It would do that to any function given to `Dataset.map` or `tf.function`.
    """
    function.autograph_info__ = None
    return function


def _from_cmp(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        order = self.__cmp__(other)
        return order if order is NotImplemented else compare(order, 0)

    return method


def _with_slices(get_item: Any) -> Callable[[Any, Any], Any]:
    def method(self: Any, key: Any) -> Any:
        if not isinstance(key, slice) or key.step is not None:
            return get_item(self, key)
        ends = [key.start or 0, 2**63 - 1 if key.stop is None else key.stop]
        return self.__getslice__(*(end + len(self) if end < 0 else end for end in ends))

    return method
