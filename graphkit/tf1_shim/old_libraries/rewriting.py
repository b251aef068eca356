"""Redirecting a file's uses of old behaviour that cannot be put back into a library.

That is so for types written in C, and for methods whose present meaning other libraries rely on.
The syntax does not show an object's type, so a likely use is sent through `members`, which decides
when it runs. The patterns are narrow, because each such use costs a function call.
"""

import ast
import copy
import re
from typing import Any

from graphkit.tf1_shim.old_libraries.generated_messages import rebuilt_from_schema
from graphkit.tf1_shim.old_libraries.syntax import (
    has_effects,
    insert_import,
    is_beyond_a_byte,
    is_compiled_by_numba,
    is_list_of_slices,
    is_old_call,
    last_name,
    literal_text,
    may_be_array,
    may_be_element,
    may_be_nested_list,
    mend_constants,
)

_MEMBERS, _VALUE = "_graphkit_members", "_graphkit_value"
_REMOVED = {"getchildren", "getiterator", "isAlive", "itemset", "newbyteorder", "ptp", "tostring"}
_REMOVED |= {"get_cmap", "set_window_title", "tostring_rgb"}
_INDEXERS = {"at", "iat", "iloc", "ix", "loc"}
_NUMERIC_CONVERSION = re.compile(r"%[-+ #0]*[\d.]*l?[deEfFgGi]")


def rewrite(tree: ast.Module) -> ast.Module:
    """Redirect a file's uses of removed members that no class can be given back."""
    rewriter = _Rewriter(rebuilt_from_schema(tree))
    rewriter.visit(tree)
    if rewriter.needs_members:
        insert_import(tree, "members", _MEMBERS)
    return ast.fix_missing_locations(tree)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.Module) -> None:
        self.needs_members = False
        self._imports_pandas = False
        self._lists_of_slices: set[str] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Assign) and is_list_of_slices(node.value):
                self._lists_of_slices.update(filter(None, map(last_name, node.targets)))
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
        if isinstance(column, ast.Subscript | ast.Attribute) and last_name(column.value) != "self":
            column.value = self._call("columns", column.value)

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node  # a pattern cannot hold a call

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node if is_compiled_by_numba(node) else self.generic_visit(node)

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
        mend_constants(node)
        if isinstance(function, ast.Attribute):
            takes_numbers = last_name(function.value) == "math" and function.attr not in (
                "fsum",
                "prod",
            )
            if any(each.arg == "inplace" for each in node.keywords):
                self._write_through(function.value)
            if is_old_call(function, node):
                node.func = self._member(function)
        else:
            takes_numbers = last_name(function) in ("float", "int")
        if takes_numbers:
            node.args = [self._call("number", a) if may_be_array(a) else a for a in node.args]
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        template = literal_text(node.left) or ""
        if isinstance(node.op, ast.Mod) and _NUMERIC_CONVERSION.search(template):
            node.right = self._call("numbers", copy.copy(node.left), node.right)
        elif isinstance(node.op, ast.Add | ast.Sub | ast.Mult):
            if is_beyond_a_byte(node.right) and may_be_array(node.left):
                node.left = self._call("widened", node.left, node.right)
            elif is_beyond_a_byte(node.left) and may_be_array(node.right):
                node.right = self._call("widened", node.right, node.left)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if is_list_of_slices(node.slice) or last_name(node.slice) in self._lists_of_slices:
            node.slice = self._call("index", node.slice)
        if isinstance(node.ctx, ast.Store):
            column = node.value
            if isinstance(column, ast.Attribute) and column.attr in _INDEXERS:
                column = column.value
            if self._imports_pandas or (
                isinstance(column, ast.Subscript) and literal_text(column.slice)
            ):
                self._write_through(column)
        if may_be_nested_list(node.slice):
            node.value = self._call("indexed_by_list", node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> Any:
        target = node.targets[0]
        is_element = len(node.targets) == 1 and may_be_element(target)
        self.generic_visit(node)
        call = node.value
        if (
            isinstance(call, ast.Call)
            and last_name(call.func) == "findContours"
            and len(getattr(target, "elts", ())) == 3
        ):
            node.value = self._call("image_and_contours", call.func, *call.args)
            node.value.keywords = call.keywords
        if not (is_element and may_be_array(node.value)):
            return node
        if not has_effects(node.value):
            return self._accepting_single(node)
        keep = ast.Assign([ast.Name(_VALUE, ast.Store())], node.value)
        node.value = ast.copy_location(ast.Name(_VALUE, ast.Load()), node)
        statements = [keep, self._accepting_single(node), ast.Delete([ast.Name(_VALUE, ast.Del())])]
        return [ast.copy_location(each, node) for each in statements]

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        is_element = may_be_element(node.target) and not has_effects(node.value)
        is_element &= may_be_array(node.value)
        self.generic_visit(node)
        return self._accepting_single(node) if is_element else node

    def _accepting_single(self, node: ast.Assign | ast.AugAssign) -> ast.stmt:
        """Let `array[i] = value` take an array of one element, at no cost unless it is refused.

        The statement must be safe to evaluate again.
        """
        again = copy.copy(node)
        again.value = self._call("number", node.value)
        check = ast.If(self._call("is_single", node.value), [again], [ast.Raise()])
        handler = ast.ExceptHandler(ast.Name("ValueError", ast.Load()), None, [check])
        return ast.copy_location(ast.Try([node], [handler], [], []), node)
