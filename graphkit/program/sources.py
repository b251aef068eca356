"""Which files are a program's own, and loading them with the meaning that they once had."""

import builtins
import functools
import os
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import graphkit
from graphkit.program.settings import Settings
from graphkit.tf1_shim.old_python import builtins_for
from graphkit.tf1_shim.source import compile_source

_PACKAGE = Path(graphkit.__file__).resolve().parent
_NOT_THE_USERS = (Path(sysconfig.get_path("stdlib")).resolve(), _PACKAGE)


@functools.cache
def is_installed(file: str) -> bool:
    """Return whether the absolute path `file` is Python's, graphkit's or an installed package's."""
    path = Path(file).resolve()
    is_package = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_package or any(map(path.is_relative_to, _NOT_THE_USERS))


def builtins_of(is_python2: bool) -> dict[str, Any]:
    """Return the `__builtins__` for one of a program's modules."""
    old = builtins_for(is_python2)
    return vars(builtins) | old if old else vars(builtins)


class Sources:
    """The program's own files: its script, and all that are not installed.

    It is a finder for `sys.meta_path`. Make it before the program can change `sys.path`.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.script = ""
        self._given_path = set(sys.path)
        self._working_folder = Path.cwd()

    def is_own(self, file: str) -> bool:
        """Return whether `file` is the program's own."""
        path = self._absolute(file)
        if not is_installed(str(path)) or file == self.script:
            return True
        # The user may name an old package that they have installed.
        return _is_under(path, filter(is_installed, self.settings.roots))

    def is_script(self, argument: str) -> bool:
        """Return whether `argument`, Python's first, is a script of the program's own."""
        is_command = Path(argument).absolute().parent == Path(sysconfig.get_path("scripts"))
        return Path(argument).is_file() and not is_command and self.is_own(argument)

    def is_python2(self, file: str) -> bool:
        """Return whether `file` gets Python 2's meaning.

        In a Python 2 program those under the roots do, and those in folders that the program adds
        to `sys.path`, as they ran in the same interpreter.
        """
        if not self.settings.python2 or not self.is_own(file):
            return False
        added = (str(folder) for folder in sys.path if folder not in self._given_path)
        return file == self.script or _is_under(
            self._absolute(file), [*self.settings.roots, *added]
        )

    def compile(self, file: str) -> CodeType:
        """Compile one of the program's files."""
        is_script = bool(self.script) and Path(file) == self._absolute(self.script)
        is_python2 = self.is_python2(self.script if is_script else file)
        return compile_source(Path(file).read_bytes(), file, is_python2)

    def module_is_python2(self, name: str) -> bool:
        """Return whether the module `name` gets Python 2's meaning. None of it is run."""
        spec = PathFinder.find_spec(name.partition(".")[0])
        places = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
        return any(self.is_python2(place) for place in places if place)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find a module as Python's own finder does, but with a loader for the program's files."""
        return self.claimed(PathFinder.find_spec(name, path, target))

    def claimed(self, spec: ModuleSpec | None) -> ModuleSpec | None:
        """Return `spec`, with a `Loader` if it is that of one of the program's source files."""
        if spec and type(spec.loader) is SourceFileLoader and self.is_own(spec.loader.path):
            spec.loader = Loader(spec.name, spec.loader.path, self)
        return spec

    def _absolute(self, file: str) -> Path:
        """Return `file` as an absolute path. The script's is from before any change of folder."""
        return self._working_folder / file if file == self.script else Path(file).absolute()


class Loader(SourceFileLoader):
    """A loader of one of the program's files. It neither reads nor writes `__pycache__`."""

    def __init__(self, name: str, path: str, sources: Sources) -> None:
        super().__init__(name, path)
        self._sources = sources

    def get_code(self, fullname: str) -> CodeType:
        return self._sources.compile(str(Path(self.path).absolute()))

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = builtins_of(self._sources.is_python2(self.path))
        super().exec_module(module)


def _is_under(path: Path, folders: Iterable[str]) -> bool:
    """Return whether `path` lies in one of `folders`, as it is written or by its links."""
    places = {Path(os.path.normpath(path)), path.resolve()}
    return any(place.is_relative_to(Path(f).resolve()) for f in folders for place in places)
