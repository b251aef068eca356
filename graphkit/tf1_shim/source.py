"""Compiling a user's file with the meaning that it had when it was written."""

import ast
import warnings
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from types import CodeType

from graphkit.errors import InputError
from graphkit.tf1_shim import old_libraries
from graphkit.tf1_shim.extra import NEEDS_EXTRA
from graphkit.tf1_shim.old_libraries import era
from graphkit.tf1_shim.old_libraries.arithmetic import with_old_promotion
from graphkit.tf1_shim.python2 import cache, recognition

# With fewer bytes of source than this, the work is too quick to be worth a cache entry.
_SLOW_TO_SCAN, _SLOW_TO_TRANSLATE = 1_000_000, 2_000


def first_python2_file(files: Iterable[Path]) -> Path | None:
    """Return the first of `files` that parses only as Python 2. Unreadable files are skipped."""
    if find_spec("fissix") is None:
        return None
    found, entry, known, others, parsed_bytes = None, "", set[bytes](), set[bytes](), 0
    for file in files:
        if not entry:
            entry = f"scan from {file.absolute()}"
            known = cache.load(entry) or known
        try:
            content = file.read_bytes()
        except OSError:
            continue
        if (digest := cache.digest(content)) not in known:
            # Python remarks on old escapes as it parses, but this file may never be run.
            with warnings.catch_warnings(action="ignore"):
                if _is_only_python2(content, str(file)):
                    found = file
                    break
            parsed_bytes += len(content)
        others.add(digest)
    if parsed_bytes > _SLOW_TO_SCAN:
        cache.store(entry, others)
    return found


def _is_only_python2(content: bytes, path: str) -> bool:
    """Return whether a file is valid in Python 2, and in no version of Python 3."""
    try:
        if recognition.lacks_coding_line(content) or recognition.is_python3(content):
            return False
        entry = f"verdict on {Path(path).absolute()}"
        if cache.load(entry, content):
            return True
        if recognition.has_python3_syntax(_parse_python2(content, path)):
            return False
        compile_source(content, path, python2=True)
    except (SyntaxError, ValueError, RecursionError):
        return False
    if len(content) >= _SLOW_TO_TRANSLATE:
        cache.store(entry, True, content)
    return True


def parse_source(content: bytes, path: str, python2: bool) -> ast.Module:
    """Return a file's syntax tree in today's Python, with the file's own line numbers."""
    return _parse(content, path, python2)[0]


def compile_source(content: bytes, path: str, python2: bool) -> CodeType:
    """Compile the bytes of the file `path`. Tracebacks name the file's own lines.

    With `python2`, the code has Python 2.7's meaning, and needs `builtins_for(True)`. A file that
    only Python 3 could run keeps its meaning even then, since it never had another.
    """
    if not python2 or len(content) < _SLOW_TO_TRANSLATE:
        return _compile(content, path, python2)
    entry = f"code of {path} at {Path(path).absolute()} {era.state.old_results}"
    if (code := cache.load(entry, content)) is None:
        cache.store(entry, code := _compile(content, path, python2), content)
    return code


def _compile(content: bytes, path: str, python2: bool) -> CodeType:
    tree, is_python2 = _parse(content, path, python2)
    tree = old_libraries.rewrite(tree)
    if is_python2:
        from graphkit.tf1_shim.python2.rewriting import rewrite

        tree = rewrite(tree)
    if is_python2 or era.state.old_results:
        tree = with_old_promotion(tree)
    return compile(tree, path, "exec", dont_inherit=True)


def _parse(content: bytes, path: str, python2: bool) -> tuple[ast.Module, bool]:
    """Return a file's tree, and whether it was read as Python 2."""
    try:
        today = recognition.parse_python3(content, path)
    except SyntaxError:
        if not python2:
            raise
        today = None
    if today is None:
        return _parse_python2(content, path), True
    if (
        not python2
        or recognition.lacks_coding_line(content)
        or recognition.has_python3_syntax(today)
    ):
        return today, False
    try:
        return _parse_python2(content, path), True
    except SyntaxError:  # as for `print(x, end="")` without the import from `__future__`
        return today, False


def _parse_python2(content: bytes, path: str) -> ast.Module:
    if find_spec("fissix") is None:
        raise InputError(f"{path} may be Python 2. Reading that {NEEDS_EXTRA}")
    from graphkit.tf1_shim.python2.syntax import parse_file

    return parse_file(content, path)
