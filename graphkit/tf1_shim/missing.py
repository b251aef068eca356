"""Names that are imported but that nothing provides. They fail when used, not when imported."""

import ast
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

_CATCH_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_OPERATORS = (
    *("call", "bool", "eq", "ne", "lt", "le", "gt", "ge", "hash", "iter", "len", "getitem"),
    *("contains", "enter", "int", "float", "index", "str", "format", "instancecheck"),
)


class MissingError(NotImplementedError):
    """A program used the name `path`, which TensorFlow or Keras once had."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{path} is gone, and graphkit has no stand-in for it.")
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)  # for its way back from a pool's worker


class Missing:
    """What an import of the dotted `path` binds. Any use of it raises, even a comparison."""

    def __init__(self, path: str) -> None:
        vars(self).update(__name__=path, __all__=[])

    def __getattr__(self, name: str) -> NoReturn:
        # Tools such as `inspect` and `pickle` probe the attributes of whatever a module holds.
        raise AttributeError(str(MissingError(f"{self.__name__}.{name}")), name=name, obj=self)

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        """Let a class derive from this, as long as it has no instances."""
        return (type("Missing", (), {"__new__": lambda *_, **__: _refuse(self)}),)


def _refuse(missing: Missing, *arguments: Any, **named: Any) -> NoReturn:
    raise MissingError(missing.__name__)


for _operator in _OPERATORS:
    setattr(Missing, f"__{_operator}__", _refuse)


def _guarded_nodes(tree: ast.AST) -> Iterator[ast.stmt]:
    """Yield the statements in the body of each `try` that catches an ImportError."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Try) and any(map(_catches, node.handlers)):
            yield from node.body


def _catches(handler: ast.ExceptHandler) -> bool:
    caught = ast.walk(handler.type) if handler.type else None
    return caught is None or any(
        getattr(node, "id", None) in _CATCH_IMPORT_ERRORS for node in caught
    )


def is_guarded(frame: FrameType) -> bool:
    """Return whether `frame` is in a `try` that expects an import to fail, and has a way out."""
    from graphkit.tf1_shim.source import parse_source

    file = frame.f_code.co_filename
    if not Path(file).is_file():
        return False
    content = Path(file).read_bytes()
    try:
        tree = parse_source(content, file, False)
    except SyntaxError:
        tree = parse_source(content, file, True)
    line = frame.f_lineno
    return any(node.lineno <= line <= (node.end_lineno or 0) for node in _guarded_nodes(tree))
