"""Reading from a file's syntax tree which names of other modules it uses."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

_CAUGHT = {"ImportError", "ModuleNotFoundError", "AttributeError", "NameError"}
_ASKS_WHAT_THERE_IS = re.compile(
    r"hasattr|__version__|\.VERSION\b|version_info|\bsys\.version|Version\(|\bPY[23]\b"
    r"|(?i:(tf|tensorflow|keras|py|python|parse|major|minor)_?ver)|\bversion\.parse|^version\b"
)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)

#: For each variable, the dotted name that it stands for, or None if it is the file's own.
Bindings = Mapping[str, str | None]
#: Gives the variables of the program's module that a `from ... import` names, if it is one.
Offered = Callable[[ast.ImportFrom], Bindings]


@dataclass(frozen=True)
class Use:
    """A line's use of a dotted name such as "tensorflow.nn.relu", or of "builtins.len"."""

    line: int
    path: str
    is_import: bool = False


def uses(tree: ast.Module, offered: Offered) -> list[Use]:
    """Return the imports and other uses in `tree`, apart from those that it is ready to do without.

    That is what stands in a `try` that would catch the error, or in an `if` on a version.
    """
    spared = list[ast.AST]()
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.IfExp) and _ASKS_WHAT_THERE_IS.search(
            ast.unparse(node.test)
        ):
            spared.append(node)
        elif isinstance(node, ast.Try) and _has_way_out(node):
            spared += [*node.body, *node.handlers]
    has_star = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree))
    # After `from x import *` an unknown name may be anything, but `tf` is TensorFlow.
    outermost = {"tf": "tensorflow", "*": None} if has_star else {}
    return list(_uses(tree, _bindings(tree, outermost, offered), set(spared)))


def aliases(tree: ast.Module) -> dict[str, str]:
    """Return a module's variables that stand for other modules' names, as `slim` often does."""
    found = _bindings(tree, {"*": None})
    return {name: path for name, path in found.items() if path}


def _has_way_out(attempt: ast.Try) -> bool:
    """Return whether a `try` expects a name to be missing, and carries on without it.

    One that catches everything counts only if its body is plain, unlike a training loop.
    """
    is_plain = not any(hasattr(statement, "body") for statement in attempt.body)
    for handler in attempt.handlers:
        caught = ast.walk(handler.type) if handler.type else [ast.Name("Exception")]
        names = {getattr(node, "id", None) for node in caught}
        is_expected = names & _CAUGHT or (is_plain and names & {"Exception", "BaseException"})
        if is_expected and not isinstance(handler.body[-1], ast.Raise):
            return True
    return False


def _uses(node: ast.AST, bound: Bindings, spared: set[ast.AST]) -> Iterator[Use]:
    if node in spared:
        return
    if isinstance(node, ast.Import):
        yield from (Use(node.lineno, alias.name, True) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        for alias in node.names:
            yield Use(node.lineno, f"{node.module}.{alias.name}".removesuffix(".*"), True)
    elif isinstance(node, ast.Assign) and (path := _path(node.value, bound)):
        # `gan = tf.contrib.gan` is as harmless as an import.
        yield Use(node.lineno, path, is_import=path.rpartition(".")[0] == "tensorflow.contrib")
        return
    elif isinstance(node, ast.Name | ast.Attribute) and (path := _path(node, bound)):
        if isinstance(node.ctx, ast.Load):
            yield Use(node.lineno, path)
        return
    inner = _bindings(node, bound) if isinstance(node, _SCOPES) else bound
    for child in ast.iter_child_nodes(node):
        yield from _uses(child, inner, spared)


def _path(node: ast.AST, bound: Bindings) -> str | None:
    """Return the dotted name that an expression such as `slim.conv2d` stands for, if any."""
    if isinstance(node, ast.Attribute):
        return (owner := _path(node.value, bound)) and f"{owner}.{node.attr}"
    if isinstance(node, ast.Name):
        return bound.get(node.id, None if "*" in bound else f"builtins.{node.id}")
    return None


def _bindings(scope: ast.AST, outer: Bindings, offered: Offered = lambda _: {}) -> Bindings:
    """Return the variables that are visible in a module or function.

    One that is given several meanings counts as the file's own.
    """
    found: dict[str, str | None] = {}

    def bind(name: str, path: str | None) -> None:
        found[name] = path if found.get(name, path) == path else None

    def visit(node: ast.AST) -> None:
        match node:
            case ast.Import(names):
                for alias in names:
                    first = alias.name.partition(".")[0]
                    bind(alias.asname or first, alias.name if alias.asname else first)
            case ast.ImportFrom(module, names, level):
                theirs = offered(node)
                for alias in names:
                    if alias.name == "*":
                        for name, meaning in theirs.items():
                            bind(name, meaning)
                    else:
                        written = None if level else f"{module}.{alias.name}"
                        bind(alias.asname or alias.name, theirs.get(alias.name, written))
            case ast.Assign([ast.Name(name)], value) if path := _path(value, {**outer, **found}):
                bind(name, path)
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.ExceptHandler(_, str(name)):
                bind(name, None)
                visit_children(node)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                bind(name, None)
            case _ if not isinstance(node, ast.Lambda):
                visit_children(node)

    def visit_children(node: ast.AST) -> None:
        for child in ast.iter_child_nodes(node):
            visit(child)

    visit_children(scope)
    return {**outer, **found}
