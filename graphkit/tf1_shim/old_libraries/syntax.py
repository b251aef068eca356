"""Recognising, in a syntax tree, what may be a use of an old library."""

import ast
import re

from graphkit.tf1_shim.old_libraries.members import STATISTICS

_OLD_KEYWORDS = {"fillna": "method", "gca": "projection", "hist": "normed"}
_REGEX_CALLS = {"compile", "findall", "finditer", "fullmatch", "match", "search", "split", "sub"}
# An escape or a set of characters is matched only so that no flag is seen inside it.
_REGEX_FLAG = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|(\(\?[aiLmsux]+\))", re.DOTALL)


def last_name(node: ast.AST) -> str:
    """Return "c" for `c` and for `a.b.c`, and "" for any other expression."""
    return getattr(node, "id", None) or getattr(node, "attr", "")


def literal_text(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def has_effects(node: ast.AST) -> bool:
    kinds = (ast.Call, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
    return any(isinstance(each, kinds) for each in ast.walk(node))


def is_compiled_by_numba(function: ast.FunctionDef) -> bool:
    """Return whether a decorator compiles `function`, which then cannot call graphkit's helpers."""
    names = {last_name(getattr(each, "func", each)) for each in function.decorator_list}
    return not names.isdisjoint(["jit", "njit", "vectorize", "guvectorize"])


def insert_import(tree: ast.Module, module: str, name: str) -> None:
    """Make the file import `module` of this package as `name`, before its own code."""
    start = 0 if ast.get_docstring(tree) is None else 1
    while getattr(tree.body[start], "module", None) == "__future__":
        start += 1
    statement = ast.ImportFrom(__package__, [ast.alias(module, name)], 0)
    tree.body.insert(start, ast.copy_location(statement, tree.body[start]))


def is_list_of_slices(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return is_list_of_slices(node.left) or is_list_of_slices(node.right)
    return isinstance(node, ast.List | ast.ListComp) and any(
        isinstance(each, ast.Call) and last_name(each.func) == "slice" for each in ast.walk(node)
    )


def may_be_nested_list(node: ast.AST) -> bool:
    """Return whether `node` makes a list whose elements may be sequences."""
    if isinstance(node, ast.Call):
        return last_name(node.func) in ("list", "tolist", "zip")
    if isinstance(node, ast.List):
        return not all(isinstance(each, ast.Constant) for each in node.elts)
    return isinstance(node, ast.ListComp)


def may_be_array(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return last_name(node.func) not in ("float", "int", "len", "str")
    kinds = (ast.Name, ast.Attribute, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.IfExp)
    return isinstance(node, kinds)


def is_old_call(method: ast.Attribute, call: ast.Call) -> bool:
    """Return whether `call` has a form whose meaning has changed for some library's class."""
    name, count = method.attr, len(call.args)
    keywords = {keyword.arg for keyword in call.keywords}
    if name == "resize":
        is_plain = not any(isinstance(each, ast.Starred) for each in call.args)
        has_size = count == 1 or (count == 0 and "size" in keywords)
        return is_plain and has_size and keywords <= {"size", "box"}
    if name in ("replace", "rsplit", "split") and last_name(method.value) == "str":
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
    if name in ("agg", "aggregate", "transform"):
        return any(last_name(each) in STATISTICS for each in ast.walk(call))
    return name in ("all", "any", "dropna", "fromstring", "groupby", "pivot") and count > 0


def _with_flags_first(pattern: str) -> str:
    """Move flags such as (?i) to the start of a regular expression, where they must now be."""
    flags = [flag for flag in _REGEX_FLAG.findall(pattern) if flag]
    return "".join(flags) + _REGEX_FLAG.sub(lambda found: "" if found[1] else found[0], pattern)


def mend_constants(call: ast.Call) -> None:
    """Change literal arguments that Python now refuses: the file mode U, and late regex flags."""
    function = call.func
    if last_name(function) == "open":
        modes = [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "mode")]
        for mode in modes:
            if isinstance(mode, ast.Constant) and re.fullmatch(
                "[rbt]*U[rbt]*", literal_text(mode) or ""
            ):
                mode.value = "rb" if "b" in str(mode.value) else "r"
    elif isinstance(function, ast.Attribute) and last_name(function.value) == "re" and call.args:
        pattern = call.args[0]
        if (
            function.attr in _REGEX_CALLS
            and isinstance(pattern, ast.Constant)
            and literal_text(pattern)
        ):
            pattern.value = _with_flags_first(str(pattern.value))


def may_be_element(target: ast.expr) -> bool:
    """Return whether `target` may be one element of an array, and can be evaluated twice."""
    if not isinstance(target, ast.Subscript) or has_effects(target):
        return False
    keys = target.slice.elts if isinstance(target.slice, ast.Tuple) else [target.slice]
    return not any(isinstance(key, ast.Slice) or literal_text(key) is not None for key in keys)


def is_beyond_a_byte(node: ast.AST) -> bool:
    """Return whether `node` is a literal integer that uint8 cannot hold: 256, -1 or 256 * 256."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Pow):
        return is_beyond_a_byte(node.left) and isinstance(node.right, ast.Constant)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return type(getattr(node.operand, "value", None)) is int
    return isinstance(node, ast.Constant) and type(node.value) is int and node.value > 255
