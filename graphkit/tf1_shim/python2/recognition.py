"""Telling which language a file is written in, without running it."""

import ast
import codecs
import io
import re
import symtable
import tokenize
from importlib.util import decode_source

_CODING = re.compile(rb"(?:[ \t\f]*(?:#.*)?\r?\n)??[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)")
_NEW_NODES = (
    *(ast.JoinedStr, ast.AnnAssign, ast.Nonlocal, ast.YieldFrom, ast.NamedExpr, ast.MatMult),
    *(ast.AsyncFunctionDef, ast.Match, ast.TryStar),
)


def declared_encoding(content: bytes) -> str | None:
    """Return the encoding that a byte order mark or a coding line gives, if there is one."""
    if content.startswith(codecs.BOM_UTF8):
        return "utf-8"
    found = _CODING.match(content)
    if not found:
        return None
    # Python ignores what Emacs appends, as in "utf-8-unix".
    return re.sub(r"^(utf-8|latin-1|iso-8859-1)-.*", r"\1", found[1].decode().lower())


def without_new_keywords(text: str) -> str:
    """Respell `async` and `await` where they are names, as they could be until Python 3.6.

    The parser looks for keywords before it normalises Unicode. So a word that starts with a
    full-width "a" is no keyword, and yet the tree has the usual spelling.
    """
    lines = io.StringIO(text).readlines()
    tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    pairs = list(zip(tokens, [token.string for token in tokens[1:]], strict=False))
    has_coroutines = any((token.string, after) == ("async", "def") for token, after in pairs)
    for token, after in pairs:
        is_keyword = has_coroutines and (token.string == "await" or after in ("def", "for", "with"))
        if token.string in ("async", "await") and not is_keyword:
            row, column = token.start
            line = lines[row - 1]
            lines[row - 1] = f"{line[:column]}\uff41{line[column + 1 :]}"
    return "".join(lines)


def parse_python3(content: bytes, path: str) -> ast.Module:
    """Parse a file of any version of Python 3, or raise SyntaxError."""
    try:
        return ast.parse(content, path)
    except SyntaxError as error:
        if b"async" not in content and b"await" not in content:
            raise
        try:
            text = without_new_keywords(decode_source(content))
        except (SyntaxError, UnicodeError, tokenize.TokenError):
            raise error from None
    return ast.parse(text, path)


def is_python3(content: bytes) -> bool:
    """Return whether a file is valid in some version of Python 3."""
    try:
        symtable.symtable(content, "<scan>", "exec")  # type: ignore[arg-type]  # builds no tree
    except (SyntaxError, ValueError):
        try:
            compile(parse_python3(content, "<scan>"), "<scan>", "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            return False
    return True


def lacks_coding_line(content: bytes) -> bool:
    """Return whether Python 2 would refuse the file for characters outside ASCII."""
    return not content.isascii() and declared_encoding(content) is None


def has_python3_syntax(tree: ast.AST) -> bool:
    """Return whether `tree` holds something that Python 2 could not parse."""
    return any(map(_is_new, ast.walk(tree)))


def _is_new(node: ast.AST) -> bool:
    match node:
        case ast.Name() | ast.Load() | ast.Attribute() | ast.Constant():  # most nodes, so first
            return False
        case ast.arguments():
            return bool(node.kwonlyargs or node.posonlyargs)
        case ast.arg(annotation=new) | ast.FunctionDef(returns=new) | ast.Raise(cause=new):
            return new is not None
        case ast.ClassDef():
            return bool(node.keywords)
        case ast.Dict():
            return None in node.keys
        case ast.Tuple() | ast.List() | ast.Set():
            return any(isinstance(element, ast.Starred) for element in node.elts)
        case ast.Call():
            return any(isinstance(argument, ast.Starred) for argument in node.args[:-1])
    return isinstance(node, _NEW_NODES)
