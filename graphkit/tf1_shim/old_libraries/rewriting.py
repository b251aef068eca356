"""Redirecting a file's uses of old behaviour that cannot be put back into a library.

That is so for types written in C, and for methods whose present meaning other libraries rely on.
The syntax does not show an object's type, so a likely use is sent through `members`, which decides
when it runs. The patterns are narrow, because each such use costs a function call.
"""

import ast
import copy
import re
from typing import Any

from graphkit.tf1_shim.old_libraries.members import STATISTICS

_MEMBERS, _VALUE = "_graphkit_members", "_graphkit_value"
_REMOVED = {"getchildren", "getiterator", "isAlive", "itemset", "newbyteorder", "ptp", "tostring"}
_REMOVED |= {"get_cmap", "set_window_title", "tostring_rgb"}
_OLD_KEYWORDS = {"fillna": "method", "gca": "projection", "hist": "normed"}
_INDEXERS = {"at", "iat", "iloc", "ix", "loc"}
_REGEX_CALLS = {"compile", "findall", "finditer", "fullmatch", "match", "search", "split", "sub"}
_NUMERIC_CONVERSION = re.compile(r"%[-+ #0]*[\d.]*l?[deEfFgGi]")
# An escape or a set of characters is matched only so that no flag is seen inside it.
_REGEX_FLAG = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|(\(\?[aiLmsux]+\))", re.DOTALL)


def rewrite(tree: ast.Module) -> ast.Module:
    """Redirect a file's uses of removed members that no class can be given back."""
    rewriter = _Rewriter(tree)
    rewriter.visit(tree)
    if rewriter.needs_members:
        start = 0 if ast.get_docstring(tree) is None else 1
        while getattr(tree.body[start], "module", None) == "__future__":
            start += 1
        statement = ast.ImportFrom(__package__, [ast.alias("members", _MEMBERS)], 0)
        tree.body.insert(start, ast.copy_location(statement, tree.body[start]))
    return ast.fix_missing_locations(tree)


def _name(node: ast.AST) -> str | None:
    """Return the last name in `a` or `a.b`."""
    return getattr(node, "id", None) or getattr(node, "attr", None)


def _text(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _has_effects(node: ast.AST) -> bool:
    kinds = (ast.Call, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
    return any(isinstance(each, kinds) for each in ast.walk(node))


def _is_list_of_slices(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_list_of_slices(node.left) or _is_list_of_slices(node.right)
    return isinstance(node, ast.List | ast.ListComp) and any(
        isinstance(each, ast.Call) and _name(each.func) == "slice" for each in ast.walk(node)
    )


def _may_be_array(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return _name(node.func) not in ("float", "int", "len", "str")
    kinds = (ast.Name, ast.Attribute, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.IfExp)
    return isinstance(node, kinds)


def _is_old_call(method: ast.Attribute, call: ast.Call) -> bool:
    """Return whether `call` has a form whose meaning has changed for some library's class."""
    name, count = method.attr, len(call.args)
    keywords = {keyword.arg for keyword in call.keywords}
    if name == "resize":
        is_plain = not any(isinstance(each, ast.Starred) for each in call.args)
        has_size = count == 1 or (count == 0 and "size" in keywords)
        return is_plain and has_size and keywords <= {"size", "box"}
    if name in ("replace", "rsplit", "split") and _name(method.value) == "str":
        return isinstance(method.value, ast.Attribute)
    if name == "replace":
        return (
            "inplace" in keywords or count == 1 or (count == 2 and type(call.args[0]) is ast.List)
        )
    if name in (*STATISTICS, "sum"):
        return count == 0
    if name in ("drop", "drop_duplicates"):
        return count > 1
    if name in _OLD_KEYWORDS:
        return _OLD_KEYWORDS[name] in keywords
    return name in ("all", "any", "dropna", "fromstring", "groupby", "pivot") and count > 0


def _with_flags_first(pattern: str) -> str:
    """Move flags such as (?i) to the start of a regular expression, where they must now be."""
    flags = [flag for flag in _REGEX_FLAG.findall(pattern) if flag]
    return "".join(flags) + _REGEX_FLAG.sub(lambda found: "" if found[1] else found[0], pattern)


def _mend_constants(call: ast.Call) -> None:
    """Change literal arguments that Python now refuses: the file mode U, and late regex flags."""
    function = call.func
    if _name(function) == "open":
        modes = [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "mode")]
        for mode in modes:
            if isinstance(mode, ast.Constant) and re.fullmatch("[rbt]*U[rbt]*", _text(mode) or ""):
                mode.value = "rb" if "b" in str(mode.value) else "r"
    elif isinstance(function, ast.Attribute) and _name(function.value) == "re" and call.args:
        pattern = call.args[0]
        if function.attr in _REGEX_CALLS and isinstance(pattern, ast.Constant) and _text(pattern):
            pattern.value = _with_flags_first(str(pattern.value))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.Module) -> None:
        self.needs_members = False
        self._imports_pandas = False
        self._lists_of_slices: set[str | None] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign) and _is_list_of_slices(node.value):
                self._lists_of_slices.update(filter(None, map(_name, node.targets)))
            elif isinstance(node, ast.Import):
                self._imports_pandas |= any(each.name == "pandas" for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                self._imports_pandas |= node.module == "pandas"

    def _call(self, function: str, first: ast.expr, *others: ast.expr) -> ast.Call:
        """Return a call of `members.function`, at the place of `first` in the file."""
        self.needs_members = True
        callee = ast.Attribute(ast.Name(_MEMBERS, ast.Load()), function, ast.Load())
        return ast.copy_location(ast.Call(callee, [first, *others], []), first)

    def _member(self, node: ast.Attribute) -> ast.Call:
        return ast.copy_location(self._call("member", node.value, ast.Constant(node.attr)), node)

    def _write_through(self, column: ast.expr) -> None:
        """Make `column`, if it is `frame[name]` or `frame.name`, pass changes on to the frame."""
        if isinstance(column, ast.Subscript | ast.Attribute) and _name(column.value) != "self":
            column.value = self._call("columns", column.value)

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node  # a pattern cannot hold a call

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        if node.attr == "values":
            return ast.copy_location(self._call("values", node.value), node)
        return self._member(node) if node.attr in _REMOVED else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = node.func
        if isinstance(function, ast.Attribute) and function.attr == "values":  # a dict's method
            function.value = self.visit(function.value)
        else:
            node.func = function = self.visit(function)
        node.args = [self.visit(each) for each in node.args]
        node.keywords = [self.visit(each) for each in node.keywords]
        _mend_constants(node)
        if isinstance(function, ast.Attribute):
            takes_numbers = _name(function.value) == "math" and function.attr not in (
                "fsum",
                "prod",
            )
            if any(each.arg == "inplace" for each in node.keywords):
                self._write_through(function.value)
            if _is_old_call(function, node):
                node.func = self._member(function)
        else:
            takes_numbers = _name(function) in ("float", "int")
        if takes_numbers:
            node.args = [self._call("number", a) if _may_be_array(a) else a for a in node.args]
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        template = _text(node.left) or ""
        if isinstance(node.op, ast.Mod) and _NUMERIC_CONVERSION.search(template):
            node.right = self._call("numbers", copy.copy(node.left), node.right)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if _is_list_of_slices(node.slice) or _name(node.slice) in self._lists_of_slices:
            node.slice = self._call("index", node.slice)
        if isinstance(node.ctx, ast.Store):
            column = node.value
            if isinstance(column, ast.Attribute) and column.attr in _INDEXERS:
                column = column.value
            if self._imports_pandas or (isinstance(column, ast.Subscript) and _text(column.slice)):
                self._write_through(column)
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        target = node.targets[0]
        is_element = len(node.targets) == 1 and _may_be_element(target)
        self.generic_visit(node)
        call = node.value
        if (
            isinstance(call, ast.Call)
            and _name(call.func) == "findContours"
            and len(getattr(target, "elts", ())) == 3
        ):
            node.value = self._call("image_and_contours", call.func, *call.args)
            node.value.keywords = call.keywords
        return self._accepting_single(node) if is_element and _may_be_array(node.value) else node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        # The value is worked out before the target is read, so it must not be able to change that.
        is_element = _may_be_element(node.target) and not _has_effects(node.value)
        self.generic_visit(node)
        return self._accepting_single(node) if is_element and _may_be_array(node.value) else node

    def _accepting_single(self, node: ast.Assign | ast.AugAssign) -> list[ast.stmt]:
        """Return statements for `array[i] = value`, where the value may be an array of one element.

        They call nothing unless the plain assignment fails.
        """
        self.needs_members = True
        keep, attempt, forget = statements = ast.parse(_RETRY).body
        assert isinstance(keep, ast.Assign) and isinstance(attempt, ast.Try)
        for part in ast.walk(ast.Module([keep, attempt, forget], [])):
            ast.copy_location(part, node)
        keep.value, node.value = node.value, ast.Name(_VALUE, ast.Load())
        again = copy.copy(node)
        again.value = self._call("number", ast.copy_location(node.value, node))
        attempt.body = [node]
        attempt.handlers[0].body.append(again)
        return statements


_RETRY = f"""
{_VALUE} = ...
try:
    ...
except ValueError:
    if not {_MEMBERS}.is_single({_VALUE}):
        raise
del {_VALUE}
"""


def _may_be_element(target: ast.expr) -> bool:
    """Return whether `target` may be one element of an array, and can be evaluated twice."""
    if not isinstance(target, ast.Subscript) or _has_effects(target):
        return False
    keys = target.slice.elts if isinstance(target.slice, ast.Tuple) else [target.slice]
    return not any(isinstance(key, ast.Slice) or _text(key) is not None for key in keys)
