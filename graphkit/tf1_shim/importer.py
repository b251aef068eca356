"""Importing a user's files so that they alone see TensorFlow 1, and nothing else sees them.

Their modules and their additions to `sys.path` are in the process only while their code imports
or is traced. So two models can each have a `utils.py`.
"""

import ast
import builtins
import hashlib
import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import FrozenImporter, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from graphkit.errors import InputError
from graphkit.formats.files import read_bytes
from graphkit.stage.plugins import describe_exception
from graphkit.tf1_shim import old_libraries
from graphkit.tf1_shim.extra import has_extra
from graphkit.tf1_shim.old_python import BUILTINS, builtins_for
from graphkit.tf1_shim.python2.imports import certainly_imported, has_sibling
from graphkit.tf1_shim.remedies import missing_name
from graphkit.tf1_shim.source import compile_source, first_python2_file, parse_source
from graphkit.tf1_shim.stand_ins import StandIns
from graphkit.trusted import require_trusted_code

_ENTRY = "graphkit_model"
_INSTALLED = {"site-packages", "dist-packages"}
_NEVER = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
_lock = threading.RLock()


class Importer:
    """One isolated import of the file `entry`, and of the user's other modules that it imports.

    Those are found in `root`, beside `entry`, or in folders that the code adds to `sys.path`. The
    user must have named `entry:name` as trusted code, and `root` too unless that is the file's own
    folder. `conventions` is `model.conventions`.
    """

    def __init__(self, entry: Path, name: str, root: Path, conventions: int = 2) -> None:
        other_folders = [] if root == entry.parent else [root]
        require_trusted_code(f"{entry}:{name}", *other_folders)
        self.entry, self.root = entry, root
        #: The bytes of each file that has been run.
        self.files: dict[str, bytes] = {}
        self._host_path = list(sys.path)
        self._path = [*dict.fromkeys([str(root), str(entry.parent)]), *sys.path]
        self._modules: dict[str, ModuleType] = {}
        self._hidden: dict[str, ModuleType] | None = None  # the host's modules, while active
        #: Whether the files get Python 2's meaning. Only those that are sure to be imported count,
        #: so that a stray old script in `root` does not change what a Python 3 model computes.
        self.python2 = bool(first_python2_file(certainly_imported(entry, name, root)))
        self._stand_ins = StandIns(self.python2, conventions)
        old_names = builtins_for(python2=True) if self.python2 else BUILTINS
        self.builtins = vars(builtins) | old_names | {"__import__": self._import}

    def load(self) -> ModuleType:
        """Run the entry file and return its module."""
        with self.active():
            if self.root in self.entry.parents[1:] and self.entry.with_name("__init__.py").exists():
                name = ".".join(self.entry.relative_to(self.root).with_suffix("").parts)
                return self._import(name, fromlist=["__name__"])
            loader = _Loader(_ENTRY, str(self.entry), self)
            spec = spec_from_file_location(_ENTRY, self.entry, loader=loader)
            assert spec
            sys.modules[_ENTRY] = module = module_from_spec(spec)
            loader.exec_module(module)
            return module

    def is_current(self) -> bool:
        """Return whether every file that was imported still has the same bytes on disk."""
        return all(Path(f).is_file() and read_bytes(Path(f)) == b for f, b in self.files.items())

    def digests(self) -> list[str]:
        """Return a sorted "NAME CHECKSUM" for each imported file, ignoring comments and layout."""

        def digest(file: str) -> str:
            tree = parse_source(self.files[file], file, self.python2)
            return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:12]

        return sorted(f"{Path(file).name} {digest(file)}" for file in self.files)

    def place(self, frames: Iterable[Any]) -> str:
        """Return "FILE, line N" for the innermost of the user's own `frames`, or "" if none is.

        `frames` is a stack, outermost first, of objects with a `filename` and a `lineno`, such as
        `traceback.extract_stack` returns.
        """
        own = [frame for frame in frames if frame.filename in self.files]
        return f"{own[-1].filename}, line {own[-1].lineno}" if own else ""

    @contextmanager
    def user_errors(self) -> Iterator[None]:
        """Turn an exception from the user's code into an InputError that gives their line."""
        try:
            yield
        except (InputError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            described = describe_exception(error, [f for f in frames if f.filename in self.files])
            if described is None:
                raise
            raise InputError(described + self._remedy(error)) from error

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put the user's modules and `sys.path` in place for the block. Blocks may be nested."""
        with _lock:
            if self._hidden is not None:
                yield
                return
            self._hidden = {
                name: sys.modules[name] for name in self._modules if name in sys.modules
            }
            known, path, sys.path = set(sys.modules) - set(self._modules), sys.path, self._path
            sys.modules.update(self._modules)
            # Ahead of the finder for a plug-in's neighbours, which would give them TensorFlow 2.
            sys.meta_path.insert(sys.meta_path.index(FrozenImporter) + 1, self)
            try:
                with old_libraries.restored():
                    yield
            finally:
                new = (set(sys.modules) - known) | (self._hidden.keys() & sys.modules.keys())
                own = [name for name in new if self._is_own(sys.modules[name])]
                self._modules = {name: sys.modules.pop(name) for name in own}
                sys.modules.update(self._hidden)
                sys.meta_path.remove(self)
                self._hidden, self._path, sys.path = None, sys.path, path

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find one of the user's modules for `sys.meta_path`, or return None for any other."""
        spec = PathFinder.find_spec(name, path)
        if spec is None or not self._claims(spec):
            return None
        if isinstance(spec.loader, SourceFileLoader) and spec.origin:
            spec.origin = os.path.normpath(Path(spec.origin).absolute())
            spec.loader = _Loader(name, spec.origin, self)
        return spec

    def _claims(self, spec: ModuleSpec) -> bool:
        """Return whether a module lies in the user's folders, outside any installed packages."""
        places = [spec.origin] if spec.has_location else spec.submodule_search_locations or []
        folders = [self.root, self.entry.parent, *set(sys.path).difference(self._host_path)]
        for place in (Path(str(place)).resolve() for place in places):
            for folder in (Path(str(folder)).resolve() for folder in folders):
                if (
                    place.is_relative_to(folder)
                    and not _INSTALLED.intersection(place.parts[len(folder.parts) - 1 :])
                    and not any(map(place.is_relative_to, _NEVER))
                ):
                    return True
        return False

    def _is_own(self, module: ModuleType) -> bool:
        """Return whether a loaded module is one of the user's, from this importer."""
        spec = getattr(module, "__spec__", None)
        if spec is None or spec.has_location:
            return getattr(getattr(spec, "loader", None), "importer", None) is self
        return self._claims(spec)  # a folder without `__init__.py`

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        """Act as `__import__` for the user's files, with TensorFlow 1 and Python 2 stand-ins."""
        first = name.partition(".")[0]
        with self.active():
            if level:
                return __import__(name, globals, locals, fromlist, level)
            if self.python2 and has_sibling(globals or {}, first):
                return __import__(name, globals, locals, fromlist, 1)
            if not self._has_user_module(first, with_folders=False) and self._stand_ins.top(first):
                return self._stand_ins.imported(name, fromlist)
            self._unshadow(first)
            try:
                return __import__(name, globals, locals, fromlist)
            except ModuleNotFoundError as error:
                # In Python 2, a package's modules found each other by their bare names.
                package = (globals or {}).get("__package__")
                if error.name != first or not package or not find_spec(f"{package}.{first}"):
                    raise
                return __import__(name, globals, locals, fromlist, 1)

    def _has_user_module(self, name: str, with_folders: bool = True) -> bool:
        """Return whether the user has a top-level module called `name`.

        A folder without `__init__.py` counts only if `with_folders` is true.
        """
        spec = PathFinder.find_spec(name)
        return bool(spec and (with_folders or spec.has_location) and self._claims(spec))

    def _unshadow(self, name: str) -> None:
        """Hide the process's loaded module `name`, if the user has a module of the same name."""
        assert self._hidden is not None
        loaded = sys.modules.get(name)
        origin = getattr(getattr(loaded, "__spec__", None), "origin", None)
        if not loaded or origin in ("built-in", "frozen") or self._is_own(loaded):
            return
        if self._has_user_module(name):
            inside = [key for key in sys.modules if key.partition(".")[0] == name]
            self._hidden |= {key: sys.modules.pop(key) for key in inside}

    def _remedy(self, error: BaseException) -> str:
        """Return a line of advice to append to the message for `error`, or "" if there is none."""
        if isinstance(error, SystemExit):
            return "\nThat ends the program. Put it under: if __name__ == '__main__'."
        if isinstance(error, ModuleNotFoundError):
            return (
                f"\nInstall it; or if it is the model's own, set model.root, which is {self.root}."
            )
        if has_extra() and (advice := missing_name(error)):
            return f"\n{advice}"
        if self.python2:
            return ""
        if isinstance(error, SyntaxError) and first_python2_file([Path(error.filename or "")]):
            return (
                "\nIt is Python 2, but was found only after other files had run as Python 3. To "
                f"run all as Python 2, import it at the top of {self.entry.name}."
            )
        if isinstance(error, AttributeError) and isinstance(error.obj, dict):
            return (
                "\nThat is Python 2, but no file's syntax shows it. To run the model as Python 2, "
                f"add a line that only Python 2 accepts to {self.entry.name}, such as: PYTHON2 = 1L"
            )
        return ""


class _Loader(SourceFileLoader):
    """A source loader that records each file's bytes in `importer`, and bypasses `__pycache__`."""

    def __init__(self, name: str, path: str, importer: Importer) -> None:
        super().__init__(name, path)
        self.importer = importer

    def get_code(self, fullname: str) -> CodeType:
        self.importer.files[self.path] = content = read_bytes(Path(self.path))
        return compile_source(content, self.path, self.importer.python2)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.importer.builtins
        super().exec_module(module)
