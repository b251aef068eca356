"""Which files are a program's own, and loading them with the meaning that they once had."""

import builtins
import functools
import os
import sys
import sysconfig
from collections.abc import Iterable
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import graphkit
from graphkit.program.settings import Settings
from graphkit.tf1_shim.old_python import builtins_for
from graphkit.tf1_shim.source import compile_source

_TENSORFLOW = PathFinder.find_spec("tensorflow")
_NOT_THE_USERS = [
    Path(sysconfig.get_path("stdlib")).resolve(),
    Path(graphkit.__file__).resolve().parent,
    # With pip's option --target, packages lie in a folder of any name.
    *(
        [Path(_TENSORFLOW.origin).resolve().parents[1]]
        if _TENSORFLOW and _TENSORFLOW.origin
        else []
    ),
]


@functools.cache
def is_installed(file: str) -> bool:
    """Return whether the absolute path `file` is Python's, graphkit's or an installed package's."""
    path = Path(file).resolve()
    is_package = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_package or any(map(path.is_relative_to, _NOT_THE_USERS))


def library_path() -> list[str]:
    """Return the folders on `sys.path` that hold Python's own library or installed packages."""
    return [folder for folder in sys.path if is_installed(folder)]


def builtins_of(is_python2: bool) -> dict[str, Any]:
    """Return the `__builtins__` for one of a program's modules."""
    old = builtins_for(is_python2)
    return vars(builtins) | old if old else vars(builtins)


class Sources:
    """The program's own files: its script, and all that are not installed.

    Make it before the program can change `sys.path`.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.script, self._script_path = "", Path()
        self._given_path = set(sys.path)

    def set_script(self, typed: str) -> None:
        """Note the script, as it was typed, before the program can change the working folder."""
        self.script, self._script_path = typed, Path(typed).absolute()

    def is_own(self, file: str) -> bool:
        """Return whether `file` is the program's own."""
        path = self._absolute(file)
        if not is_installed(str(path)) or file == self.script:
            return True
        # The user may name an old package that they have installed.
        return _is_under(path, filter(is_installed, self.settings.roots))

    def is_script(self, argument: str) -> bool:
        """Return whether `argument`, Python's first, is a script of the program's own."""
        if not Path(argument).is_file():
            return False
        is_command = Path(argument).absolute().parent == Path(sysconfig.get_path("scripts"))
        return not is_command and self.is_own(argument)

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

    def take_over_loading(self) -> None:
        """Make Python's loader compile the program's files as above, and keep no `__pycache__`.

        The class itself is changed, as programs also make loaders by hand, to read their configs.
        """
        get_code, exec_module = SourceFileLoader.get_code, SourceFileLoader.exec_module

        def own_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
            if self.is_own(file := str(Path(loader.path).absolute())):
                return self.compile(file)
            return get_code(loader, fullname)

        def with_builtins(loader: SourceFileLoader, module: ModuleType) -> None:
            if self.is_python2(os.fspath(loader.path)):
                vars(module)["__builtins__"] = builtins_of(True)
            exec_module(loader, module)

        for name, method in {"get_code": own_code, "exec_module": with_builtins}.items():
            setattr(SourceFileLoader, name, method)

    def _absolute(self, file: str) -> Path:
        """Return `file` as an absolute path. The script's is from before any change of folder."""
        return self._script_path if file == self.script else Path(file).absolute()


def _is_under(path: Path, folders: Iterable[str]) -> bool:
    """Return whether `path` lies in one of `folders`, as it is written or by its links."""
    places = {Path(os.path.normpath(path)), path.resolve()}
    return any(place.is_relative_to(Path(f).resolve()) for f in folders for place in places)
