"""Imports in a program's process.

Every module gets TensorFlow 1.15 and Keras 2.2, apart from TensorFlow's own and graphkit's. The
program's own files also get the old versions of other libraries, and Python 2's way of importing.
`sys.modules` keeps the real modules, so the choice is made in `__import__`, by who is asking.
"""

import builtins
import importlib
import runpy
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from graphkit.program.settings import Settings
from graphkit.program.sources import Sources, builtins_of, library_path
from graphkit.tf1_shim.old_libraries.views import FILES
from graphkit.tf1_shim.overlay import replaced
from graphkit.tf1_shim.python2.imports import has_sibling
from graphkit.tf1_shim.stand_ins import FRAMEWORKS, StandIns

#: These packages are written for today's TensorFlow.
_BUILT_ON_IT = ("tf_keras", "tf_slim")
_CURRENT = {"tensorboard", "graphkit", *FRAMEWORKS, *_BUILT_ON_IT}


class Imports:
    """The hooks for one process. What must last as long as the process is put on `for_good`."""

    def __init__(self, settings: Settings, sources: Sources, for_good: ExitStack) -> None:
        self._settings, self._sources, self._for_good = settings, sources, for_good
        self._stand_ins = {old: StandIns(old, whole_program=True) for old in (False, True)}
        self._import, self._import_module = builtins.__import__, importlib.import_module
        self._run_path, self._run_module = runpy.run_path, runpy.run_module
        self._lock, self._is_loading, self._has_tensorflow = threading.RLock(), False, False
        self._library_path = library_path()
        self._looked_for = set[tuple[str, ...]]()
        self._displaced: dict[str, Any] = {}  # libraries' modules that made way for the program's
        self._kinds: dict[str, tuple[bool, bool]] = {}

    def install(self) -> None:
        """Put the hooks in place."""
        self._sources.take_over_loading()
        vars(builtins)["__import__"] = self._hooked_import
        vars(importlib)["import_module"] = self._hooked_import_module
        vars(runpy).update(run_path=self._hooked_run_path, run_module=self._hooked_run_module)

    def _hooked_import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        """Act as `__import__`."""
        if level > 0:
            return self._import(name, globals, locals, fromlist or (), level)
        asking, first = globals or sys._getframe(1).f_globals, name.partition(".")[0]
        is_own, is_python2 = self._kind(asking)
        if not is_own and first in sys.stdlib_module_names and self._program_has(first):
            if name == first and name in self._displaced and not fromlist:
                return self._displaced[name]
            with self._programs_modules_hidden():
                return self._import(name, globals, locals, fromlist or (), 0)
        is_from_c = isinstance(fromlist, list) and not fromlist  # a statement passes a tuple
        if is_python2 and not is_from_c and has_sibling(asking, first):
            return self._import(name, asking, locals, fromlist or (), 1)
        stand_ins = self._stand_ins_for(asking, first)
        if stand_ins is None:
            return self._import(name, globals, locals, fromlist or (), 0)
        if is_from_c and name not in sys.modules:
            self._register(name, stand_ins)
        return stand_ins.top(first) if is_from_c else stand_ins.imported(name, fromlist)

    def _register(self, name: str, stand_ins: StandIns) -> None:
        """Put `name` in `sys.modules`, where C code such as `pickle` looks after an import.

        That is the real module if there is one, but never today's Keras.
        """
        if name.partition(".")[0] != "keras":
            with suppress(ImportError):
                self._import(name)
        if name not in sys.modules:
            sys.modules[name] = stand_ins.module(name)

    def _hooked_import_module(self, name: str, package: str | None = None) -> Any:
        """Act as `importlib.import_module`."""
        asking, first = sys._getframe(1).f_globals, name.partition(".")[0]
        if first and (stand_ins := self._stand_ins_for(asking, first)):
            return stand_ins.module(name)
        return self._import_module(name, package)

    def _kind(self, asking: Mapping[str, Any]) -> tuple[bool, bool]:
        """Return (is the program's own, is Python 2) for the module with the globals `asking`."""
        file = asking.get("__file__")
        if not isinstance(file, str):
            return asking.get("__name__") == "__main__", False
        if file not in self._kinds:
            self._kinds[file] = self._sources.is_own(file), self._sources.is_python2(file)
        return self._kinds[file]

    def _stand_ins_for(self, asking: Mapping[str, Any], first: str) -> StandIns | None:
        """Return who serves an import of the top-level module `first`, or None if Python does.

        `asking` has the globals of the module that imports.
        """
        is_own, is_python2 = self._kind(asking)
        if is_own and self._is_programs_module(first):
            return None
        if first in FRAMEWORKS or first in _BUILT_ON_IT:
            if not is_own and str(asking.get("__name__")).partition(".")[0] in _CURRENT:
                return None
            if not self._load_tensorflow():
                return None
            is_python2 = False  # all share one `tensorflow`, to which a program may add names
        elif not is_own:
            return None
        stand_ins = self._stand_ins[is_python2]
        if first in FILES and first not in sys.modules:
            with self._programs_modules_hidden():  # its compiled parts import without the hook
                stand_ins.top(first)
        return stand_ins if stand_ins.top(first) else None

    def _is_programs_module(self, name: str) -> bool:
        """Return whether the program has a top-level module `name`, and make way for it if so.

        Today's libraries import modules that 1.15's did not. One of those must not hide a
        program's `statistics.py` or `tree.py`.
        """
        loaded = getattr(sys.modules.get(name), "__spec__", None)
        if loaded and (not loaded.has_location or self._sources.is_own(loaded.origin)):
            return loaded.has_location
        if name in ("tensorflow", "__main__") or (key := (name, *sys.path)) in self._looked_for:
            return False
        spec = PathFinder.find_spec(name)
        if not (spec and spec.origin and self._sources.is_own(spec.origin)):
            self._looked_for.add(key)
            return False
        if loaded:
            for inside in [known for known in sys.modules if known.partition(".")[0] == name]:
                self._displaced[inside] = sys.modules.pop(inside)
        return True

    def _program_has(self, name: str) -> bool:
        """Return whether a plain import of the top-level `name` would give the program's module."""
        if name in sys.modules:
            return self._kind(getattr(sys.modules[name], "__dict__", {}))[0]
        return self._is_programs_module(name)

    def _load_tensorflow(self) -> bool:
        """Import TensorFlow and make it behave as version 1, once.

        Return False if this is called from within that import, by whatever TensorFlow loads.
        """
        with self._lock:
            if not self._has_tensorflow and not self._is_loading:
                with replaced(self, {"_is_loading": True}), self._programs_modules_hidden():
                    from graphkit.program.tensorflow_setup import set_up

                    set_up(self._settings, self._for_good)
                    self._stand_ins[False].top("tensorflow")
                self._has_tensorflow = True
            return self._has_tensorflow

    @contextmanager
    def _programs_modules_hidden(self) -> Iterator[None]:
        """Within the block, a library comes before a program's module of the same name."""
        clashes = {
            name: module
            for name, module in list(sys.modules.items())
            if name != "__main__"
            and self._kind(getattr(module, "__dict__", {}))[0]
            and PathFinder.find_spec(name.partition(".")[0], self._library_path)
        }
        for name in clashes:
            del sys.modules[name]
        sys.modules.update({n: m for n, m in self._displaced.items() if n not in sys.modules})
        path, sys.path = sys.path, [*self._library_path, *sys.path]
        try:
            yield
        finally:
            sys.path = path
            tops = {name.partition(".")[0] for name in clashes}
            for name in [known for known in list(sys.modules) if known.partition(".")[0] in tops]:
                self._displaced[name] = sys.modules.pop(name)
            sys.modules.update(clashes)

    def _hooked_run_path(
        self, path_name: Any, init_globals: Any = None, run_name: str | None = None
    ) -> dict[str, Any]:
        """Act as `runpy.run_path`, by which `multiprocessing` runs the script in a new process."""
        file = str(path_name)
        if not (Path(file).is_file() and self._sources.is_own(file)):
            return self._run_path(path_name, init_globals, run_name)
        start = self._globals(self._sources.is_python2(file), init_globals)
        run = vars(runpy)["_run_module_code"]
        return run(self._sources.compile(file), start, run_name or "<run_path>", script_name=file)

    def _hooked_run_module(
        self, mod_name: str, init_globals: Any = None, *rest: Any, **named: Any
    ) -> dict[str, Any]:
        """Act as `runpy.run_module`."""
        start = self._globals(self._sources.module_is_python2(mod_name), init_globals)
        return self._run_module(mod_name, start, *rest, **named)

    def _globals(self, is_python2: bool, given: Mapping[str, Any] | None) -> dict[str, Any]:
        return {"__builtins__": builtins_of(is_python2), **(given or {})}
