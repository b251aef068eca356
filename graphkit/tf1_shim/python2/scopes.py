"""Python 2's rules for where a name lives, and for how a generator ends."""

import ast
from collections.abc import Iterator
from typing import Any

from graphkit.tf1_shim.python2 import RUNTIME

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef)
Scope = ast.Module | ast.FunctionDef | ast.ClassDef


def template(code: str, place: ast.AST) -> Any:
    """Parse one statement, and put all of it on the first line of `place`."""
    statement = ast.parse(code).body[0]
    for node in ast.walk(statement):
        locate(node, place)
    return statement


def locate(node: Any, place: Any) -> Any:
    """Put `node` on the first line of `place`, without a column, and return it."""
    node.lineno = node.end_lineno = place.lineno
    node.col_offset = node.end_col_offset = -1
    return node


def restore_scopes(tree: ast.Module) -> None:
    """Change the module, and each function and class in it, in place."""
    pending: list[Scope] = [tree]
    while pending:
        scope = pending.pop()
        nodes = list(_own_nodes(scope))
        pending += [node for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        for node in nodes:
            if isinstance(node, ast.ExceptHandler) and node.name:
                # Today the name is deleted at the end of the handler.
                node.body.insert(0, template(f"_ = __caught{node.lineno}__", node))
                node.body[0].targets[0].id = node.name  # type: ignore[attr-defined]
                node.name = f"__caught{node.lineno}__"
        lists = [node for node in nodes if isinstance(node, ast.ListComp)]
        if isinstance(scope, ast.ClassDef):
            _show_class_names(scope, nodes)
        elif lists:
            used = _names_used(scope, frozenset())
            for statement in scope.body:
                _leak(statement, used)
        _declare_globals_first(scope, nodes)
        if isinstance(scope, ast.FunctionDef):
            _adapt_function(scope, nodes)


def _own_nodes(scope: Scope) -> Iterator[ast.AST]:
    """Yield the nodes of the body, without the insides of functions and classes."""
    pending: list[ast.AST] = list(scope.body)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def _names(node: ast.AST, context: type) -> list[ast.Name]:
    return [n for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)]


def _names_used(node: ast.AST, hidden: frozenset[str]) -> set[str]:
    """Return the names that are read or deleted, other than by a comprehension that binds them."""
    used, pending = set[str](), [node]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            used.add(node.target.id)
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            used.add(node.id)
        elif isinstance(node, ast.Global):
            used.update(node.names)
        elif isinstance(node, _COMPREHENSIONS):
            bound = {name.id for loop in node.generators for name in _names(loop.target, ast.Store)}
            for child in ast.iter_child_nodes(node):
                used |= _names_used(child, frozenset(bound))
            pending.append(node.generators[0].iter)
        else:
            pending += ast.iter_child_nodes(node)
    return used - hidden


def _leak(node: ast.AST, used: set[str]) -> None:
    """Make list comprehensions assign their variables in the enclosing scope, if it uses them.

    `[y for x in xs]` becomes `[y for __x__ in xs if [x := __x__]]`. Python allows no `:=` in what
    a comprehension loops over, so one that stands there keeps its variables to itself.
    """
    if isinstance(node, (*_SCOPES, ast.SetComp, ast.DictComp, ast.GeneratorExp)):
        return
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.comprehension) and child is node.iter):
            _leak(child, used)
    if isinstance(node, ast.comprehension):
        for name in _names(node.target, ast.Store):
            if name.id in used:
                assignment = template(f"[_ := __{name.id}__]", name).value
                assignment.elts[0].target.id, name.id = name.id, f"__{name.id}__"
                node.ifs.insert(0, assignment)


def _show_class_names(scope: ast.ClassDef, nodes: list[ast.AST]) -> None:
    """Pass the class's earlier attributes to its list comprehensions, which cannot see them."""
    inner = {n for outer in nodes if isinstance(outer, _COMPREHENSIONS) for n in ast.walk(outer)
             if n is not outer}  # fmt: skip
    outer_nodes = [node for node in nodes if node not in inner]
    bound = [
        (n.name, n.lineno) for n in outer_nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)
    ]
    bound += [
        (node.id, node.lineno)
        for node in outer_nodes
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]
    calls = {}
    for node in outer_nodes:
        if isinstance(node, ast.ListComp):
            begun = max(
                s.lineno for s in outer_nodes if isinstance(s, ast.stmt) and s.lineno <= node.lineno
            )
            earlier = {name for name, line in bound if line < begun}
            if names := ", ".join(sorted(earlier & _names_used(node, frozenset()))):
                calls[node] = template(f"(lambda {names}: 0)({names})", node).value
    _Replace(calls).generic_visit(scope)
    for node, call in calls.items():
        call.func.body = node


class _Replace(ast.NodeTransformer):
    def __init__(self, replacements: dict[Any, Any]) -> None:
        self._replacements = replacements

    def visit(self, node: ast.AST) -> Any:
        if not self._replacements:
            return node
        return self._replacements.get(node) or self.generic_visit(node)


def _insert_first(scope: Scope, statement: ast.stmt) -> None:
    scope.body.insert(int(ast.get_docstring(scope) is not None), statement)


def _declare_globals_first(scope: Scope, nodes: list[ast.AST]) -> None:
    """Move `global` to the top, since it used to be allowed after a use of the name."""
    declarations = [node for node in nodes if isinstance(node, ast.Global)]
    _Replace({node: locate(ast.Pass(), node) for node in declarations}).generic_visit(scope)
    if not isinstance(scope, ast.Module):
        for declaration in declarations:
            _insert_first(scope, declaration)


def _adapt_function(function: ast.FunctionDef, nodes: list[ast.AST]) -> None:
    """Allow `import *`, and let a StopIteration end a generator quietly."""
    imports = {
        node: template(f"{RUNTIME}.import_all({ast.unparse(node)!r})", node)
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*"
    }
    _Replace(imports).generic_visit(function)
    if any(isinstance(node, ast.Yield) for node in nodes):
        start = int(ast.get_docstring(function) is not None)
        guard = template("try: pass\nexcept StopIteration: return", function)
        guard.body, function.body[start:] = function.body[start:], [guard]
