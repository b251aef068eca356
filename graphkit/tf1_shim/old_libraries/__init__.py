"""What NumPy, the standard library and other libraries have removed since TensorFlow 1.

A function or method whose meaning has changed gets its old one in the user's own files only,
through `library` and `rewrite`, so today's libraries keep theirs.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import ModuleType

from graphkit.tf1_shim.old_libraries import era, members
from graphkit.tf1_shim.old_libraries.hooks import WhenImported
from graphkit.tf1_shim.old_libraries.rewriting import rewrite as rewrite
from graphkit.tf1_shim.old_libraries.views import FILES, library_file, resolved, view_of
from graphkit.tf1_shim.overlay import replaced

# The files for these modules have a context manager `restored(module)`.
_WITH_LOST_MEMBERS = ("numpy", "pandas", "h5py", "scipy.sparse", "PIL.ImageDraw", "PIL.ImageFont")
_WANTED_BY_OLD_PACKAGES = (
    *("base64", "collections", "fractions", "inspect", "time"),
    *("numpy", "scipy.misc", "scipy.ndimage", "scipy.signal", "PIL.Image", "matplotlib.cm"),
)
_lock, _undo, _open_blocks = threading.RLock(), ExitStack(), 0


def library(name: str) -> ModuleType | None:
    """Return the stand-in for the top-level module `name`, or None if it needs none.

    This imports the library, so it raises ModuleNotFoundError if that is not installed.
    """
    if name not in FILES or name not in library_file(name).MODULES:
        return None
    return view_of(name)


@contextmanager
def restored() -> Iterator[None]:
    """Within the block, libraries' classes have the members that they have lost.

    Blocks may be nested, or overlap in several threads. The last one to end removes the members.
    """
    global _open_blocks
    with _lock:
        if not _open_blocks:
            _undo.enter_context(WhenImported(_WITH_LOST_MEMBERS, _restore_members))
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                _undo.close()


@contextmanager
def old_results() -> Iterator[None]:
    """Within the block, also give the old result where today's call works but gives another."""
    members.forget_methods()
    try:
        with replaced(era.state, {"old_results": True}):
            yield
    finally:
        members.forget_methods()


def add_removed_names() -> None:
    """Give the real modules names such as `np.float`, for the rest of the process.

    This is for old installed packages. No name that exists today is replaced.
    """
    WhenImported(_WANTED_BY_OLD_PACKAGES, _add_names).__enter__()


def _restore_members(module: ModuleType) -> AbstractContextManager[None]:
    return library_file(module.__name__).restored(module)


def _add_names(module: ModuleType) -> AbstractContextManager[None]:
    for name, value in library_file(module.__name__).MODULES[module.__name__].removed.items():
        if name not in vars(module):
            setattr(module, name, resolved(value))
    return nullcontext()
