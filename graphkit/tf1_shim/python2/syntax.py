"""Parsing Python 2 with fissix, into a tree of today's Python with the same line numbers.

fissix's own fixers are not used. They add and drop lines, and some change the meaning, such as
those for `print` and `raise`. Here tokens are respelled, and each is written on its own old line.
"""

import ast
import codecs
import io
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from fissix import pytree  # type: ignore[import-untyped]
from fissix.pgen2 import driver, parse, pgen, token, tokenize  # type: ignore[import-untyped]

from graphkit.tf1_shim.python2 import RUNTIME
from graphkit.tf1_shim.python2.recognition import declared_encoding
from graphkit.tf1_shim.python2.strings import as_text, native

_ESCAPES = "\n\\'\"abfnrtv01234567x"


def parse_file(content: bytes, path: str) -> ast.Module:
    """Parse the bytes of a Python 2 file, or raise SyntaxError."""
    encoding = declared_encoding(content) or "utf-8"
    try:
        text = content.removeprefix(codecs.BOM_UTF8).decode(encoding, "surrogateescape")
    except (LookupError, UnicodeError) as error:
        raise SyntaxError(str(error), (path, 1, 1, "")) from None
    return parse_text(text, path, encoding)


def parse_text(
    text: str, path: str, encoding: str = "utf-8", inherited: frozenset[str] = frozenset()
) -> ast.Module:
    """Parse Python 2 code. Its nodes have lines, but no columns, since those have moved.

    `encoding` is that of its byte strings. `inherited` names features of `__future__` that are on
    without an import.
    """
    text = re.sub(r"\r\n?", "\n", text) + "\n"
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
        features = inherited | _future_features(tokens)
        grammar = _grammar("print_function" in features)
        root = driver.Driver(grammar, pytree.convert).parse_tokens(tokens)
        translation = _Translation(grammar, encoding, "unicode_literals" in features)
        tree = ast.parse(translation.of(root), path)
    except parse.ParseError as error:
        message, line = "invalid syntax", error.context[1][0]
    except tokenize.TokenError as error:
        message, line = error.args[0], min(error.args[1][0], text.rstrip().count("\n") + 1)
    except KeyError:  # fissix has no entry for an operator
        message, line = "invalid syntax", 1
    except SyntaxError as error:
        message, line = error.msg, error.lineno or 1
    else:
        _finish(tree, translation.targets)
        return tree
    quoted = "".join(text.split("\n")[line - 1 : line])
    raise SyntaxError(message, (path, line, None, quoted.encode(errors="replace").decode()))


@cache
def _grammar(print_is_a_name: bool) -> Any:
    if print_is_a_name:
        grammar = _grammar(False).copy()
        del grammar.keywords["print"]
        return grammar
    # `fissix.pygram` has this too, but fails if it cannot write to the home folder.
    grammar = pgen.generate_grammar(str(files("fissix") / "Grammar.txt"))
    del grammar.keywords["nonlocal"]
    return grammar


def _future_features(tokens: list[Any]) -> set[str]:
    features, is_inside = set(), False
    for kind, word, *_ in tokens:
        is_inside = word == "__future__" or (is_inside and kind != token.NEWLINE)
        if is_inside:
            features.add(word)
    return features


def _walk(root: Any) -> Iterator[Any]:
    """Yield a fissix tree's nodes in the order of the text, each before its children."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += node.children[::-1]


def _leaves(root: Any) -> list[Any]:
    return [node for node in _walk(root) if not node.children]


def _surround(node: Any, before: str, after: str) -> None:
    leaves = _leaves(node)
    leaves[0].value = before + leaves[0].value
    leaves[-1].value += after


class _Translation:
    """Respells the tokens of one file. A method `_on_RULE` handles that rule of the grammar."""

    def __init__(self, grammar: Any, encoding: str, unicode_literals: bool) -> None:
        self._grammar, self._encoding, self._unicode_literals = grammar, encoding, unicode_literals
        #: The text of each target that only Python 2 allows in its place, by a name put there.
        self.targets: dict[str, str] = {}

    def of(self, root: Any) -> str:
        """Return the text in today's Python."""
        nodes = list(_walk(root))
        leaves = [node for node in nodes if not node.children]
        for leaf in leaves:
            self._respell(leaf)
        rules = self._grammar.number2symbol.items()
        handlers = {number: getattr(self, f"_on_{name}", None) for number, name in rules}
        for node in reversed(nodes):
            if handler := handlers.get(node.type):
                handler(node)
        return _lay_out(leaves)

    def _respell(self, leaf: Any) -> None:
        if leaf.type == token.NAME:
            if leaf.value in ("async", "await", "nonlocal"):
                # The full-width letter is normalised away, after the search for keywords.
                leaf.value = chr(ord(leaf.value[0]) + 0xFEE0) + leaf.value[1:]
            elif leaf.value == "print" and "print" in self._grammar.keywords:
                is_alone = leaf.parent.type != self._grammar.symbol2number["print_stmt"]
                leaf.value = f"{RUNTIME}.Print(None).end()" if is_alone else "print"
        elif leaf.type == token.NUMBER:
            leaf.value = re.sub(r"^0(?=\d+$)", "0o", leaf.value.rstrip("lL"))
        elif leaf.type == token.NOTEQUAL:
            leaf.value = "!="
        elif leaf.type == token.STRING:
            try:
                value = self._string(leaf.value)
            except ValueError as error:
                raise SyntaxError(str(error), ("", leaf.lineno, None, "")) from None
            siblings = leaf.parent.children
            is_joined = siblings[0].type == siblings[-1].type == token.STRING and (
                leaf.parent.type == self._grammar.symbol2number["atom"]
            )
            leaf.value = ascii(as_text(value) if is_joined else value)

    def _string(self, literal: str) -> str | bytes:
        """Return a string literal's value, in the forms that `strings` describes."""
        quoted = literal.lstrip("uUbBrRfF")
        prefix = literal[: -len(quoted)].lower()
        width = 3 if quoted[:3] in ('"""', "'''") else 1
        body = quoted[width:-width]
        if "f" in prefix:
            raise ValueError("Python 2 has no f-strings")
        if "u" in prefix or (self._unicode_literals and "b" not in prefix):
            if "r" in prefix:
                return body.encode("raw_unicode_escape").decode("raw_unicode_escape")
            body = _keep_unknown_escapes(body, _ESCAPES + "uUN")
            return body.encode("latin-1", "backslashreplace").decode("unicode_escape")
        data = body.encode(self._encoding, "surrogateescape")
        if "r" not in prefix and b"\\" in data:
            escaped = _keep_unknown_escapes(data.decode("latin-1"), _ESCAPES)
            data = escaped.encode("latin-1").decode("unicode_escape").encode("latin-1")
        return native(data) if "b" in prefix else as_text(data)

    def _on_print_stmt(self, node: Any) -> None:
        # Each value is a call of its own, since it is printed before the next is evaluated.
        keyword, *rest = node.children
        ends_line = rest[-1].type != token.COMMA
        keyword.value = f"{RUNTIME}.Print"
        if rest[0].type == token.RIGHTSHIFT:
            rest.pop(0).value = ""
        else:
            keyword.value += "(None)"
        for child in rest:
            if child.type == token.COMMA:
                child.value = ""
            else:
                _surround(child, "(", ")")
        if ends_line:
            _surround(node, "", ".end()")

    def _on_exec_stmt(self, node: Any) -> None:
        node.children[0].value = f"{RUNTIME}.execute("
        if len(node.children) > 2:
            node.children[2].value = ","
        _surround(node, "", ")")

    def _on_raise_stmt(self, node: Any) -> None:
        if len(node.children) > 2 and node.children[2].type == token.COMMA:
            node.children[0].value = f"raise {RUNTIME}.exception("
            _surround(node, "", ")")

    def _on_except_clause(self, node: Any) -> None:
        if len(node.children) == 4:
            node.children[2].value = "as"
            if node.children[3].type != token.NAME:
                self._name_target(node.children[3])

    def _on_atom(self, node: Any) -> None:
        first, last = node.children[0], node.children[-1]
        if first.type == token.BACKQUOTE:
            first.value, last.value = f"{RUNTIME}.backticks((", "))"
        elif first.type == token.DOT:
            first.value, node.children[1].value, last.value = "...", "", ""

    def _on_testlist_safe(self, node: Any) -> None:
        _surround(node, "(", ")")  # as in `[x for x in 1, 2]`

    def _on_tfpdef(self, node: Any) -> None:
        inner = [self._grammar.symbol2number[rule] for rule in ("tfplist", "vfplist")]
        if node.parent.type in (*inner, node.type):
            return
        leaves = _leaves(node)
        if any(leaf.type == token.COMMA for leaf in leaves):
            self._name_target(node)
        else:  # `(x)` is the parameter x
            for leaf in leaves:
                leaf.value = leaf.value.strip("()")

    _on_vfpdef = _on_tfpdef

    def _name_target(self, node: Any) -> None:
        name, leaves = f"__target{len(self.targets)}__", _leaves(node)
        self.targets[name] = " ".join(leaf.value for leaf in leaves)
        for leaf in leaves:
            leaf.value = ""
        leaves[0].value = name


def _keep_unknown_escapes(body: str, known: str) -> str:
    return re.sub(r"(?s)\\(.)", lambda m: m[0] if m[1] in known else "\\" + m[0], body)


def _lay_out(leaves: list[Any]) -> str:
    """Join tokens so that each is on the line that it came from, indented with spaces only."""
    parts, line, depth, starts_statement = [], 1, 0, True
    for leaf in leaves:
        if leaf.type in (token.INDENT, token.DEDENT):
            depth += 1 if leaf.type == token.INDENT else -1
        elif leaf.type == token.NEWLINE:
            starts_statement = True
        elif leaf.value:
            breaks = leaf.lineno - line
            gap = "\n" * breaks + " " * depth if starts_statement else " " + "\\\n" * breaks
            parts += [gap, leaf.value]
            line, starts_statement = leaf.lineno, False
    return "".join(parts) + "\n"


def _finish(tree: ast.Module, targets: dict[str, str]) -> None:
    """Unpack into `targets` where their names stand, and take the columns off every node."""

    def unpacking(name: str, line: int, template: str = "{target} = {name}") -> Any:
        code = template.format(target=targets[name], name=name)
        return ast.increment_lineno(ast.parse(code), line - 1).body[0]

    for node in list(ast.walk(tree)) if targets else ():
        if isinstance(node, ast.ExceptHandler) and node.name in targets:
            is_tuple = targets[node.name][0] in "(["
            template = "{target} = {name}" + (".args" if is_tuple else "")
            node.body.insert(0, unpacking(node.name, node.lineno, template))
        elif isinstance(node, ast.FunctionDef | ast.Lambda):
            for name in reversed([a.arg for a in node.args.args if a.arg in targets]):
                if isinstance(node, ast.FunctionDef):
                    start = int(ast.get_docstring(node) is not None)
                    node.body.insert(start, unpacking(name, node.lineno))
                else:
                    first = unpacking(name, node.lineno, "[0 for {target} in [{name}]][0]").value
                    first.value.elt, node.body = node.body, first
    for node in ast.walk(tree):
        if hasattr(node, "col_offset"):
            node.col_offset = node.end_col_offset = -1  # type: ignore[attr-defined]
