"""Making a new Python process a TensorFlow 1 program's, and running the program's first file."""

import builtins
import contextlib
import os
import runpy
import sys
from pathlib import Path
from types import ModuleType

from graphkit.notices import listening, once_each
from graphkit.program.children import keep_settings_for_children
from graphkit.program.failures import explain_failures
from graphkit.program.imports import Imports
from graphkit.program.messages import say
from graphkit.program.settings import LAUNCHER, Settings
from graphkit.program.sources import Sources, builtins_of
from graphkit.tf1_shim import old_libraries

_for_good = contextlib.ExitStack()  # never closed: threads and exit handlers outlive the script
_sources: Sources


def prepare() -> None:
    """Install the shim in this process, before any of the program's code has run.

    Python compiles its first file without asking an importer. So a child process that is about to
    run one of the program's files starts again, through the launcher.
    """
    global _sources
    settings = Settings.inherited()
    sys.path += [folder for folder in settings.import_path if folder not in sys.path]
    _sources, (first, *arguments) = Sources(settings), sys.argv
    if first != LAUNCHER and (first == "-m" or _sources.is_script(first)):
        *options, target = sys.orig_argv[1 : len(sys.orig_argv) - len(arguments)]
        if first == "-m":  # which may have been written -mMODULE, or -um MODULE
            before, _, joined = (target if target[0] == "-" else options.pop()).partition("m")
            options += [before] if before != "-" else []
            arguments = [joined or target, *arguments]
        os.execv(sys.executable, [sys.executable, *options, LAUNCHER, first, *arguments])
    listener = once_each(lambda notice: say(notice.text))
    _for_good.enter_context(listening(listener))
    # A fork forgets its listeners. This one knows what has been said already.
    os.register_at_fork(after_in_child=lambda: _for_good.enter_context(listening(listener)))
    _for_good.enter_context(old_libraries.old_results())
    _for_good.enter_context(old_libraries.restored())
    old_libraries.add_removed_names()
    Imports(settings, _sources, _for_good).install()
    explain_failures(_sources)
    keep_settings_for_children()


def run_main() -> None:
    """Run the script or module that follows the launcher in `sys.argv`, as Python itself would."""
    del sys.argv[0]
    if not sys.flags.safe_path:
        del sys.path[0]  # the launcher's folder
    sys.modules["__main__"] = main = ModuleType("__main__")
    target = sys.argv[0]
    if target == "-m" or Path(target).is_dir():
        name = sys.argv.pop(1) if target == "-m" else "__main__"
        sys.path.insert(0, str(Path.cwd() if target == "-m" else Path(target).absolute()))
        vars(main)["__builtins__"] = builtins_of(_sources.module_is_python2(name))
        runpy._run_module_as_main(name, target == "-m")  # type: ignore[attr-defined]
        return
    sys.path.insert(0, str(Path(target).resolve().parent))
    _sources.set_script(target)
    # Until Python 3.9 `__file__` was as typed, and programs build names from it.
    vars(main).update(__file__=target, __cached__=None)
    old = _sources.is_python2(target)
    vars(main)["__builtins__"] = builtins_of(True) if old else builtins
    exec(_sources.compile(str(Path(target).absolute())), vars(main))
