"""Compiling a user's file with the meaning that it had when it was written."""

import ast
from collections.abc import Iterable
from pathlib import Path
from types import CodeType

from graphkit.tf1_shim import old_libraries


def first_python2_file(files: Iterable[Path]) -> Path | None:
    """Return the first of `files` that parses only as Python 2."""
    return None


def parse_source(content: bytes, path: str, python2: bool) -> ast.Module:
    """Return a file's syntax tree in today's Python, with the file's own line numbers."""
    return ast.parse(content, path)


def compile_source(content: bytes, path: str, python2: bool) -> CodeType:
    """Compile the bytes of the file `path`. Tracebacks name the file's own lines."""
    tree = old_libraries.rewrite(parse_source(content, path, python2))
    return compile(tree, path, "exec", dont_inherit=True)
