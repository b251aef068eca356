"""Importing a user's own code, and pointing errors into it. `sys.path` is never changed."""

import ast
import functools
import importlib
import importlib.util
import os
import re
import sys
import traceback
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from graphkit.errors import InputError
from graphkit.formats.files import read_bytes
from graphkit.runtime import load_tensorflow
from graphkit.stage.base import Stage
from graphkit.trusted import UntrustedError, require_trusted_code

FILE_MODULE_PREFIX = "graphkit_plugin_"
#: Ends the stored name of a function that is spelled like a class, for when its file has moved.
FUNCTION_MARK = "()"

_TF1_PACKAGES = ("tensorflow", "tf_slim", "slim", "tf_keras")
_REMOVED_MODULES = ("contrib", "layers", "slim")
_plugin_files: set[str | None] = set()  # so that an error can point into the user's own code


@dataclass(frozen=True)
class _Neighbours:
    """An import finder for the modules in a plug-in's folder.

    It serves only imports made by code in that folder or by this module. It acts as the last entry
    of `sys.path` would: it shadows no module or package, only a plain folder of the same name. It
    stays installed, because a stage may import inside a method.
    """

    folder: str

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
        inside = (__file__, self.folder.rstrip(os.sep) + os.sep)
        if path is not None or not any(file.startswith(inside) for file in callers):
            return None
        neighbour = PathFinder.find_spec(name, [self.folder])
        return PathFinder.find_spec(name, [*sys.path, self.folder]) if neighbour else None


def is_function(name: str) -> bool:
    """Return whether `FILE.py:NAME` names a model function rather than a `Stage` class.

    The two are imported in different ways, so this parses the file instead of importing it wherever
    it can.
    """
    file, _, attribute = name.rpartition(":")
    if not file.endswith(".py") or attribute.endswith(FUNCTION_MARK):
        return file.endswith(".py")
    if not Path(file).is_file():
        return attribute.islower()
    source = read_bytes(Path(file))
    try:
        statements = _parsed(source, file)
    except (SyntaxError, ValueError) as error:
        # A function's file may be Python 2. Its own importer reads that, or reports the error.
        if re.search(rb"(?m)^def\s+%b\b" % re.escape(attribute.encode()), source):
            return True
        raise InputError(describe_exception(error, []) or f"{file}: {error}.") from None
    for statement in reversed(statements):
        if isinstance(statement, ast.FunctionDef | ast.ClassDef) and statement.name == attribute:
            return isinstance(statement, ast.FunctionDef)
    if not attribute.islower():
        return False
    if not any(attribute in ast.unparse(statement) for statement in statements):
        return True
    try:  # the name is imported or assigned, and may stand for a class
        found = getattr(import_plugin(name), attribute, None)
    except UntrustedError:
        raise
    except InputError:
        return True
    return not (isinstance(found, type) and issubclass(found, Stage))


@functools.lru_cache(maxsize=8)
def _parsed(source: bytes, file: str) -> list[ast.stmt]:
    """Return the top-level statements of `source`, the contents of a Python file.

    `file` names it in a `SyntaxError`. One command asks about the same file many times.
    """
    return ast.parse(source, file).body


def import_plugin(name: str, *, is_entry_point: bool = False) -> ModuleType:
    """Import and return the file or module of `FILE.py:NAME` or `module:NAME`.

    Raises `UntrustedError` unless the user has named it. A module may be installed or lie in the
    working directory. An entry point needs no trust, and so is never looked for in the working
    directory, which may hold a download.
    """
    source = name.rpartition(":")[0]
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise InputError(
            f"{source} does not exist. --stage takes file.py:Class; "
            "if a run's file has moved, give its new place there."
        )
    if not is_entry_point:
        require_trusted_code(name)
    load_tensorflow()
    folder = str(Path(source).resolve().parent if is_file else Path.cwd())
    is_local = not is_entry_point and _is_imported_from(folder, source.partition(".")[0])
    if (is_file or is_local) and _Neighbours(folder) not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Neighbours(folder))
    try:
        if is_file:
            return _import_file(str(Path(source).resolve()))
        if source not in sys.modules and (spec := importlib.util.find_spec(source)):
            _plugin_files.add(spec.origin)
        return importlib.import_module(source)
    except Exception as error:
        raise plugin_error(error) or InputError(
            f"Cannot import '{source}': {error}. Install it, or give file.py:Class."
        ) from error


def plugin_error(error: BaseException) -> InputError | None:
    """Return an `InputError` that points at the last plug-in line in `error`'s traceback.

    Returns None if the error is no syntax error and passed through no plug-in.
    """
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in _plugin_files]
    if (message := describe_exception(error, frames)) is None:
        return None
    if _wants_removed_library(error):
        message += (
            "\nIn a Stage class, slim, tf.contrib and tf.layers do not run. "
            "Use graphkit.layers (conv, dense, batch_norm, dropout) instead; or give --stage "
            "FILE.py:FUNCTION, whose files see TensorFlow 1."
        )
    return InputError(message)


def describe_exception(
    error: BaseException, frames: Sequence[traceback.FrameSummary]
) -> str | None:
    """Return a message with the error and the file, line and source text at which it arose.

    `frames` are the traceback's frames in the user's code, and the last is quoted. A syntax error
    has its own location; for any other, empty `frames` give None.
    """
    if isinstance(error, SyntaxError):
        return (
            f"{error.filename}, line {error.lineno}: {(error.text or '').strip()}\n"
            f"{type(error).__name__}: {error.msg}\n"
            "If this is Python 2, convert the file, for example with: 2to3 -w FILE. Python 3 also "
            "refuses tabs mixed with spaces."
        )
    if not frames:
        return None
    place = f"{frames[-1].filename}, line {frames[-1].lineno}: {frames[-1].line}"
    return f"{place}\n{type(error).__name__}: {error}"


def _wants_removed_library(error: BaseException) -> bool:
    """Return whether `error` came from using slim, `tf.contrib` or `tf.layers`."""
    if isinstance(error, ImportError):
        package = (error.name or "").partition(".")[0]
        if package == "tensorflow":
            return any(word in _REMOVED_MODULES for word in re.findall(r"\w+", error.msg or ""))
        return package in _TF1_PACKAGES
    if not (isinstance(error, AttributeError) and isinstance(error.obj, ModuleType)):
        return False
    parts = error.obj.__name__.split(".")
    # `tf.layers` and `tf.nn.rnn_cell` stand for Keras's legacy modules, which are empty.
    is_legacy_keras = parts[0] == "keras" and "legacy" in parts
    return is_legacy_keras or (parts[0] in _TF1_PACKAGES and error.name in _REMOVED_MODULES)


def _is_imported_from(folder: str, package: str) -> bool:
    """Return whether `package` would be imported from `folder`, with no installed one winning."""
    local = PathFinder.find_spec(package, [folder])
    chosen = PathFinder.find_spec(package, [*sys.path, folder])
    return local is not None and chosen is not None and local.origin == chosen.origin


def _import_file(file: str) -> ModuleType:
    """Import the Python file at an absolute path, once, under a name derived from the path."""
    name = f"{FILE_MODULE_PREFIX}{zlib.crc32(file.encode(errors='replace')):08x}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader
        _plugin_files.add(file)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
