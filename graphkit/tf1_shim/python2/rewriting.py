"""Changing a Python 2 file's tree, so that it calls `runtime` wherever the meaning has changed."""

import ast
from typing import Any

from graphkit.tf1_shim.old_libraries.syntax import last_name
from graphkit.tf1_shim.python2 import RUNTIME, runtime
from graphkit.tf1_shim.python2.classes import SPECIAL
from graphkit.tf1_shim.python2.scopes import locate, restore_scopes, template

_COMPARISONS = {
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.In: "is_in",
    ast.NotIn: "is_in",
}
#: Functions that only loop over their argument, so that `range` need not make a list for them.
_LOOPS = frozenset(["enumerate", "reversed", "tqdm", "len", "list", "zip", "izip", "iter", "sum"])
#: Functions that may be given one element of binary data.
_TAKING_CHARACTERS = frozenset(["int", "float", "str", "unpack", "hexlify", "write"])
_UNICODE = frozenset(["unicode", "text_type"])
_STANDARD = frozenset(name for name, _ in runtime.STANDARD)


def rewrite(tree: ast.Module, inherited: frozenset[str] = frozenset()) -> ast.Module:
    """Return `tree` with Python 2's meaning. `inherited` names active features of `__future__`."""
    restore_scopes(tree)
    return _Rewriter(tree, inherited).visit(tree)


def _helper(name: str, place: ast.AST) -> ast.expr:
    namespace = locate(ast.Name(RUNTIME, ast.Load()), place)
    return locate(ast.Attribute(namespace, name, ast.Load()), place)


def _call(name: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    return locate(ast.Call(_helper(name, place), list(arguments), []), place)


def _is_string(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)


def _is_number(node: ast.expr) -> bool:
    """Return whether `node` is plainly a number, so that its comparison needs no helper."""
    match node:
        case ast.Constant():
            return isinstance(node.value, int | float)
        case ast.UnaryOp() | ast.BinOp(op=ast.Sub() | ast.Div() | ast.FloorDiv() | ast.Pow()):
            return True
    return isinstance(node, ast.Call) and last_name(node.func) in ("len", "int", "float", "abs")


def _as_character(node: ast.expr) -> ast.expr:
    """Return `node`, which is used as a string, so that an element of binary data is one."""
    if isinstance(node, ast.Call) and last_name(node.func) == "number":  # from `old_libraries`
        node.args = list(map(_as_character, node.args))
    if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice | ast.Tuple):
        return _call("element", node, node.value, node.slice)
    return node


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.Module, inherited: frozenset[str]) -> None:
        self._built_in = {function.__name__ for function in runtime.BUILT_IN}
        self._standard = set(_STANDARD)
        self._floors = "division" not in inherited
        self._lazy: set[ast.AST] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                self._note_import(node)
            elif isinstance(node, ast.Assign) and last_name(node.value) == "xrange":
                self._built_in -= {last_name(target) for target in node.targets}
        self._metaclass = _assigned_metaclass(tree.body)

    def _note_import(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            # `from six.moves import range` and `from io import open` ask for today's.
            self._built_in.discard(alias.asname or alias.name)
            if alias.name == "*" and node.module in ("builtins", "future.builtins"):
                self._built_in.clear()
            if alias.asname and alias.name in _STANDARD:
                self._standard.add(alias.asname)
            if (node.module, alias.name) == ("__future__", "division"):
                self._floors = False

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        statements = [node]
        for alias in node.names:
            if (node.module, alias.name) in runtime.VERSIONS and not node.level:
                value = f"{RUNTIME}.VERSIONS[{node.module!r}, {alias.name!r}]"
                statements.append(template(f"{alias.asname or alias.name} = {value}", node))
        return statements

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        has_changed = node.id in self._built_in or node.id in self._standard
        if has_changed and isinstance(node.ctx, ast.Load) and node not in self._lazy:
            return _call("old", node, node)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        if node.attr in runtime.ATTRIBUTES:
            node.value = _as_character(node.value) if node.attr == "encode" else node.value
            call = _call("attribute", node, node.value, locate(ast.Constant(node.attr), node))
            for part in (call, call.func, call.func.value):  # type: ignore[attr-defined]
                part.lineno = part.end_lineno = node.end_lineno  # where the attribute's name is
            return _call("old", call, call) if node.attr in _STANDARD else call
        return _call("old", node, node) if node.attr in _STANDARD else node

    def _keep_lazy(self, node: ast.expr) -> None:
        if isinstance(node, ast.Call) and last_name(node.func) == "range":
            self._lazy.add(node.func)

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self._keep_lazy(node.iter)
        self.generic_visit(node)
        node.iter = _call("characters", node.iter, node.iter)
        return node

    visit_comprehension = visit_For

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name, callee = last_name(node.func), node.func
        for argument in node.args if name in _LOOPS else ():
            self._keep_lazy(argument)
        helper, keyword = runtime.FIRST_ARGUMENTS.get(name, ("", ""))
        if name in ("append", "extend") and ast.unparse(callee).endswith(
            f"bytes_list.value.{name}"
        ):
            helper = "as_bytes" if name == "append" else "all_as_bytes"
        if (
            name == "len"
            and node.args
            and last_name(getattr(node.args[0], "func", node)) == "encode"
        ):
            helper = "as_bytes"  # the usual way to count a text's bytes
        asks_unicode = name == "isinstance" and not _UNICODE.isdisjoint(
            map(last_name, node.args[1:])
        )
        self.generic_visit(node)
        if asks_unicode:
            node.func = _helper("is_unicode", node)
        if name in _TAKING_CHARACTERS:
            node.args = list(map(_as_character, node.args))
        match node:
            case ast.Call(ast.Name("list" | "enumerate"), [ast.Name() | ast.Subscript() as looped]):
                node.args = [_call("characters", node, looped)]
        if isinstance(callee, ast.Attribute) and node.func is not callee:
            node.lineno = callee.end_lineno or node.lineno  # as Python reports a method's call
        if name in runtime.CALLED_TYPES:
            node.func = _call("old", node, node.func)
        if helper and node.args and not isinstance(node.args[0], ast.Starred):
            node.args[0] = _call(helper, node, node.args[0])
        for given in node.keywords if helper else ():
            if given.arg == keyword:
                given.value = _call(helper, node, given.value)
        is_built_in = isinstance(callee, ast.Name) and name == "eval"
        if name in runtime.RESULTS and not is_built_in:
            return _call(runtime.RESULTS[name], node, node)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Div) and self._floors:
            return _call("divide", node, node.left, node.right)
        if (isinstance(node.op, ast.Mod) and not _is_number(node.right)) or (
            isinstance(node.op, ast.Mod) and _is_string(node.left)
        ):
            return _call("percent", node, node.left, node.right)
        if isinstance(node.op, ast.Add) and (_is_string(node.left) or _is_string(node.right)):
            return _call("add", node, _as_character(node.left), _as_character(node.right))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        self.generic_visit(node)
        if not (isinstance(node.op, ast.Div) and self._floors):
            return node
        if isinstance(node.target, ast.Name):
            before = locate(ast.Name(node.target.id, ast.Load()), node)
            after = _call("divide_in_place", node, before, node.value)
            return locate(ast.Assign([node.target], after), node)
        node.target.value = _call("Dividing", node, node.target.value)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        are_numbers = [_is_number(operand) for operand in (node.left, *node.comparators)]
        for comparison, operand in zip(node.ops, node.comparators, strict=True):
            if isinstance(comparison, ast.In | ast.NotIn):
                self._keep_lazy(operand)
        self.generic_visit(node)
        operands = [node.left, *node.comparators]
        # A chain is split into pairs only if its middle operands can be evaluated twice.
        middles = [getattr(middle, "operand", middle) for middle in operands[1:-1]]  # as in -1
        if not all(isinstance(middle, ast.Name | ast.Constant) for middle in middles):
            return node
        pairs: list[ast.expr] = []
        for index, comparison in enumerate(node.ops):
            left, right = operands[index : index + 2]
            is_order = isinstance(comparison, ast.Lt | ast.LtE | ast.Gt | ast.GtE)
            is_plain = (all if is_order else any)(are_numbers[index : index + 2])
            if is_plain or type(comparison) not in _COMPARISONS:
                pair = locate(ast.Compare(left, [comparison], [right]), node)
            else:
                sides = map(_as_character, (left, right))
                pair = _call(_COMPARISONS[type(comparison)], node, *sides)
                if isinstance(comparison, ast.NotIn):
                    pair = locate(ast.UnaryOp(ast.Not(), pair), node)
            pairs.append(pair)
        return pairs[0] if len(pairs) == 1 else locate(ast.BoolOp(ast.And(), pairs), node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        self.generic_visit(node)
        return _call("keep_compiled", node, node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        self.generic_visit(node)
        node.decorator_list.append(_helper("keep_compiled", node))
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        self.generic_visit(node)
        if ast.get_docstring(node):  # a class refuses one that is not valid UTF-8
            text: Any = node.body[0].value  # type: ignore[attr-defined]
            text.value = text.value.encode(errors="backslashreplace").decode()
        names = {getattr(statement, "name", "") for statement in node.body}
        if "__metaclass__" in names:
            refusal = f"{node.name} defines its __metaclass__ inside itself. Define it before."
            node.body.insert(0, template(f"raise NotImplementedError({refusal!r})", node))
        if metaclass := _assigned_metaclass(node.body):
            node.keywords.append(locate(ast.keyword("metaclass", metaclass), node))
        elif self._metaclass and not node.bases:
            default = template("globals().get('__metaclass__', type)", node).value
            node.keywords.append(locate(ast.keyword("metaclass", default), node))
        assignments = [statement for statement in node.body if isinstance(statement, ast.Assign)]
        names |= {last_name(target) for a in assignments for target in a.targets}
        if names & SPECIAL:
            node.decorator_list.append(_helper("adapt_class", node))
        return node


def _assigned_metaclass(body: list[ast.stmt]) -> ast.expr | None:
    for statement in body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="__metaclass__")]):
                return statement.value
    return None
