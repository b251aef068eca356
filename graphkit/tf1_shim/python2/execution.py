"""Running code that a Python 2 program holds in a string or names by its file."""

import __future__

import ast
import dis
import inspect
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from graphkit.tf1_shim.python2.strings import as_text

Namespace = dict[str, Any] | None


def execute(code: Any, globals: Namespace = None, locals: Namespace = None) -> None:
    """Act as the statement `exec`."""
    if isinstance(code, tuple):
        code, globals, locals = (*code, None)[:3]
    frame = sys._getframe(1)
    if not isinstance(code, CodeType):
        text = code.read() if hasattr(code, "read") else code
        code = _compile(as_text(text), "<string>", "exec", _features(frame))
    if globals is None and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        _refuse_assigning_locals(code, frame.f_code)
    exec(code, *_namespaces(frame, globals, locals))


def execfile(filename: str, globals: Namespace = None, locals: Namespace = None) -> None:
    """Run a file, by default in the caller's namespace."""
    from graphkit.tf1_shim.source import compile_source

    code = compile_source(Path(filename).read_bytes(), str(filename), python2=True)
    exec(code, *_namespaces(sys._getframe(1), globals, locals))


def evaluate(code: Any, globals: Namespace = None, locals: Namespace = None) -> Any:
    """Act as `eval`."""
    return _evaluate(code, sys._getframe(1), globals, locals)


def evaluate_input(prompt: Any = "") -> Any:
    """Act as `input`, which evaluated the line that it read."""
    return _evaluate(input(prompt), sys._getframe(1), None, None)


def import_all(statement: str) -> None:
    """Run `from module import *` for a function. The names go to the function's module."""
    exec(statement, sys._getframe(1).f_globals)


def _evaluate(code: Any, frame: FrameType, globals: Namespace, locals: Namespace) -> Any:
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back  # as in `map(eval, lines)`
    if not isinstance(code, CodeType):
        text = as_text(code).strip()
        if "\\" not in text and "b'" not in text:
            # Programs read whole data files this way, for which translating is too slow.
            with suppress(SyntaxError, ValueError):
                return ast.literal_eval(text)
        code = _compile(text, "<string>", "eval", _features(frame))
    return eval(code, *_namespaces(frame, globals, locals))


def _features(frame: FrameType) -> frozenset[str]:
    """Return the features of `__future__` that the module of `frame` has imported."""
    names = __future__.all_feature_names
    return frozenset(n for n in names if frame.f_globals.get(n) is getattr(__future__, n))


def _namespaces(frame: FrameType, globals: Namespace, locals: Namespace) -> tuple[Any, Any]:
    if globals is None:
        return frame.f_globals, frame.f_locals if locals is None else locals
    globals.setdefault("__builtins__", frame.f_builtins)
    return globals, locals


@lru_cache(maxsize=256)
def _compile(text: str, path: str, mode: str, features: frozenset[str]) -> CodeType:
    # These import the module `runtime`, which imports this one.
    from graphkit.tf1_shim.python2 import rewriting, syntax

    module = rewriting.rewrite(syntax.parse_text(text, path, inherited=features), features)
    if mode == "exec":
        return compile(module, path, "exec", dont_inherit=True)
    if len(module.body) != 1 or not isinstance(module.body[0], ast.Expr):
        raise SyntaxError("invalid syntax", (path, 1, None, text))
    return compile(ast.Expression(module.body[0].value), path, "eval", dont_inherit=True)


def _refuse_assigning_locals(code: CodeType, function: CodeType) -> None:
    """Raise if `code` assigns a name that `function` uses, since it would not see the value."""
    assigned = {i.argval for i in dis.get_instructions(code) if i.opname == "STORE_NAME"}
    read = {i.argval for i in dis.get_instructions(function) if i.opname == "LOAD_GLOBAL"}
    if lost := assigned & {*read, *function.co_varnames, *function.co_cellvars}:
        raise NotImplementedError(
            f"exec assigns '{min(lost)}' inside the function {function.co_name}, which only "
            "Python 2 can do. Use eval, or give it a dictionary: exec CODE in names."
        )
