"""`graphkit run --check`: what a program uses that is not there. None of its code is run."""

import ast
import builtins
import functools
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from graphkit.program.settings import Settings
from graphkit.program.sources import library_path
from graphkit.program.tensorflow_setup import set_up
from graphkit.program.uses import Bindings, Use, aliases, uses
from graphkit.tf1_shim import old_libraries, remedies
from graphkit.tf1_shim.missing import Missing
from graphkit.tf1_shim.old_python import builtins_for
from graphkit.tf1_shim.overlay import descend, replaced
from graphkit.tf1_shim.source import parse_source
from graphkit.tf1_shim.stand_ins import FRAMEWORKS, StandIns

_LOADS_OPS = ("tensorflow.load_op_library", "tensorflow.load_library")
_COMPILED = (".pyx", ".so", ".pyd")


def findings(files: Sequence[Path], settings: Settings) -> list[str]:
    """Return a line "FILE:LINE: what is missing, and the remedy" for each such use in `files`."""
    with ExitStack() as stack:
        # With the program on PYTHONPATH, its `tree.py` must not run in place of a library's.
        stack.enter_context(replaced(sys, {"path": [*library_path(), *sys.path]}))
        stack.enter_context(old_libraries.restored())
        set_up(settings, stack)
        checker = _Checker(files, settings)
        return [
            f"{_shown(file)}:{line}: {text}" for file in files for line, text in checker.of(file)
        ]


class _Checker:
    """Looks up the names that a program's `files` use, among those that the program would get."""

    def __init__(self, files: Sequence[Path], settings: Settings) -> None:
        self._python2 = settings.python2
        self._stand_ins = StandIns(settings.python2, whole_program=True)
        # A program may put any of its folders on `sys.path`, so each of these names may be its own.
        folders = {
            folder for file in files for folder in file.parents if _is_in(folder, settings.roots)
        }
        compiled = [f for folder in folders for f in folder.iterdir() if f.suffix in _COMPILED]
        self._own = {path.name.partition(".")[0] for path in (*files, *folders, *compiled)}
        self._own -= set(FRAMEWORKS)
        self._files = files

    def of(self, file: Path) -> Iterator[tuple[int, str]]:
        """Yield (line number, problem) for one file, in order and without repeats."""
        try:
            tree = parse_source(file.read_bytes(), str(file), self._python2)
        except SyntaxError as error:
            yield error.lineno or 1, f"This is not Python: {error.msg}."
            return
        problems = {
            (use.line, text) for use in uses(tree, self._offered) if (text := self._problem(use))
        }
        yield from sorted(problems)

    def _offered(self, statement: ast.ImportFrom) -> Bindings:
        """Return the aliases in the program's file that `statement` names, if just one fits."""
        parts = (statement.module or "").split(".")
        if not statement.level and parts[0] not in self._own:
            return {}
        fitting = [file for file in self._files if file.stem == parts[-1]]
        return _aliases_in(fitting[0], self._python2) if len(fitting) == 1 else {}

    def _problem(self, use: Use) -> str:
        """Return what is wrong with one use, or "" if nothing is."""
        first, *rest = use.path.split(".")
        if first == "builtins" and rest:
            is_old = rest[0] in builtins_for(python2=True) and not hasattr(builtins, rest[0])
            return remedies.about_builtin(rest[0]) if is_old and not self._python2 else ""
        if first in self._own or (use.is_import and first in FRAMEWORKS):
            return ""
        if use.path in _LOADS_OPS:
            return remedies.COMPILED_OPS
        try:
            found = self._stand_ins.top(first)
        except ImportError:
            found = None
        if found is None:
            is_absent = use.is_import and not _can_be_found(first)
            return remedies.about_package(first, self._python2) if is_absent else ""
        for place, part in enumerate(rest, 1):
            if not isinstance(found, ModuleType):
                break
            try:
                found = descend(found, [part])
            except ImportError:
                known = [name for name in dir(found) if name[0] != "_"]
                return remedies.about_name(".".join([first, *rest[:place]]), known)
        return remedies.about_name(use.path) if isinstance(found, Missing) else ""


@functools.cache
def _aliases_in(file: Path, python2: bool) -> Bindings:
    try:
        return aliases(parse_source(file.read_bytes(), str(file), python2))
    except SyntaxError:
        return {}  # which is reported for that file


def _can_be_found(name: str) -> bool:
    """Return whether the top-level module `name` exists, without importing it."""
    return name in sys.modules or find_spec(name) is not None


def _is_in(folder: Path, roots: Sequence[str]) -> bool:
    return any(map(folder.is_relative_to, roots))


def _shown(file: Path) -> Path:
    return file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file
