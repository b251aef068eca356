"""Sending a file's arithmetic through `promotion`, where an operand may be NumPy's.

Each such operation costs a function call. So files that import no numerical library are left alone,
and so are operations whose syntax shows that NumPy has no part in them. An expression of plain
variables first tests their types, and stays as it is written if they are all Python's own.
"""

import ast
import copy

from graphkit.tf1_shim.old_libraries.syntax import (
    has_effects,
    insert_import,
    is_compiled_by_numba,
    last_name,
)

_PROMOTION = "_graphkit_promotion"
_FUNCTIONS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
}
_NUMERICAL = {"numpy", "scipy", "tensorflow", "keras", "cv2", "skimage", "imageio", "h5py", "pylab"}
_NOT_NUMBERS = (ast.List, ast.Tuple, ast.Set, ast.ListComp, ast.JoinedStr)


def with_old_promotion(tree: ast.Module) -> ast.Module:
    """Return `tree`, with arithmetic whose results have the dtypes of NumPy 1."""
    if not any(map(_imports_numerical, ast.walk(tree))):
        return tree
    rewriter = _Rewriter(tree)
    rewriter.visit(tree)
    if rewriter.has_changed:
        insert_import(tree, "promotion", _PROMOTION)
    return ast.fix_missing_locations(tree)


def _imports_numerical(node: ast.AST) -> bool:
    if isinstance(node, ast.Import):
        return any(alias.name.partition(".")[0] in _NUMERICAL for alias in node.names)
    if isinstance(node, ast.ImportFrom):
        return node.names[0].name == "*" or (node.module or "").partition(".")[0] in _NUMERICAL
    return False


def _is_python_number(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in ("len", "int", "float")
    if isinstance(node, ast.UnaryOp):
        return _is_python_number(node.operand)
    if isinstance(node, ast.BinOp):
        return _is_python_number(node.left) and _is_python_number(node.right)
    return isinstance(node, ast.Constant)


def _is_no_number(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_no_number(node.left) and isinstance(node.op, ast.Add | ast.Mod)
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
    return is_text or isinstance(node, _NOT_NUMBERS)


def _variables(*nodes: ast.expr) -> list[str] | None:
    """Return the variables in arithmetic on variables and constants, or None if it has more."""
    parts = [part for node in nodes for part in ast.walk(node) if isinstance(part, ast.expr)]
    if all(isinstance(part, ast.Name | ast.Constant | ast.BinOp | ast.UnaryOp) for part in parts):
        return list(dict.fromkeys(part.id for part in parts if isinstance(part, ast.Name)))
    return None


def _if_all_python(variables: list[str], written: ast.expr, otherwise: ast.expr) -> ast.expr:
    """Return an expression that is `written` if no variable holds a value of NumPy's."""
    tests = (f"{_PROMOTION}.type_of({name}) in {_PROMOTION}.PLAIN" for name in variables)
    test = ast.parse(" and ".join(tests), mode="eval").body
    for part in ast.walk(test):
        ast.copy_location(part, written)
    return ast.copy_location(ast.IfExp(test, written, otherwise), written)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.Module) -> None:
        self.has_changed = False
        self._is_tested = False  # within an expression whose variables' types have been tested
        # Keras saves the code of a Lambda layer's functions, and may load it without their module.
        self._saved_names: set[str] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and last_name(node.func) == "Lambda":
                given = [*node.args, *(keyword.value for keyword in node.keywords)]
                self._saved_names.update(map(last_name, given))

    def _call(self, function: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
        self.has_changed = True
        callee = ast.Attribute(ast.Name(_PROMOTION, ast.Load()), function, ast.Load())
        return ast.copy_location(ast.Call(callee, list(arguments), []), place)

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node  # a pattern cannot hold a call

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        is_kept = node.name in self._saved_names or is_compiled_by_numba(node)
        return node if is_kept else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        return node if last_name(node.func) == "Lambda" else self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        variables = None if self._is_tested else _variables(node)
        if not variables:
            return self._promoted(node)
        written = copy.deepcopy(node)
        self._is_tested = True
        promoted = self._promoted(node)
        self._is_tested = False
        is_same = promoted is node and ast.dump(node) == ast.dump(written)
        return node if is_same else _if_all_python(variables, written, promoted)

    def _promoted(self, node: ast.BinOp) -> ast.expr:
        is_plain = _is_python_number(node) or _is_no_number(node.left) or _is_no_number(node.right)
        self.generic_visit(node)
        if is_plain or type(node.op) not in _FUNCTIONS:
            return node
        pair = self._call("operands", node, node.left, node.right)
        return self._call(_FUNCTIONS[type(node.op)], node, ast.Starred(pair, ast.Load()))

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        """Change only the right side, so that arrays and strings still grow in place."""
        is_plain = type(node.op) not in _FUNCTIONS or _is_no_number(node.value)
        can_be_read_twice = not has_effects(node.target)
        variables = _variables(node.target, node.value)
        written = copy.deepcopy(node.value) if variables else node.value
        self.generic_visit(node)
        if can_be_read_twice and not is_plain:
            before = copy.deepcopy(node.target)
            before.ctx = ast.Load()
            promoted = self._call("right_operand", node, before, node.value)
            node.value = _if_all_python(variables, written, promoted) if variables else promoted
        return node
