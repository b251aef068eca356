"""The code and the folders that this user has named.

Checkpoints, run folders and config files may come from strangers. They can refer to Python code or
to a place to write, but graphkit follows such a reference only if the user has typed it, in this
process or in an earlier one. The record of that lies in the user's state folder, where unpacking a
download cannot put it.

A name is `FILE.py:NAME`, `module:Class`, a folder to import from, or `write:/a/place`. Code is
known by where it lies and not by its content, because people edit their models between commands.
"""

import hashlib
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_state_path

from graphkit.errors import InputError
from graphkit.notices import warn

TRUST_FORMAT = 1

_FILE_CODE = re.compile(r"(.+\.py):(\w+)(\(\))?", re.DOTALL)
_MODULE_CODE = re.compile(r"(\w+)[\w.]*:\w+")
_PLACE = re.compile(r"write:(/.*)", re.DOTALL)
_NOT_FOUND = "not found"
_named_in_this_process: set[str] = set()


class UntrustedError(InputError):
    """A file refers to code or to a place that the user has not named."""


def trust(name: str | Path, *, remember: bool = True) -> None:
    """Allow checkpoints and config files to use the code or folder `name`, as `--trust` does.

    `name` is `FILE.py:NAME`, `module:Class`, a folder to import from, or `write:/a/place`. With
    `remember`, that also holds for this user's later commands.
    """
    # `~` is expanded only here, because a stored name must be checked as it would be imported.
    name = os.path.expanduser(name)  # noqa: PTH111
    identity = _identity(name)
    _named_in_this_process.add(identity)
    file = code_file(name)
    # A mistyped file is not remembered, since anything might be unpacked at that path later.
    if not remember or (file and not file.is_file()) or (entry := _entry(identity)).exists():
        return
    try:
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        entry.write_text(json.dumps({"format": TRUST_FORMAT, "name": identity}), encoding="utf-8")
    except OSError as error:
        warn(
            f"Cannot write to {entry.parent} ({error.strerror}), so later commands will need "
            f"{trust_flags([name])}. Set XDG_STATE_HOME to a folder of yours."
        )


def place_to_write(path: str | Path) -> str:
    """Return the name to `trust` that allows writing to `path`, but not importing from it."""
    return f"write:{Path(path).expanduser().absolute()}"


def is_trusted(name: str | Path) -> bool:
    """Return whether the user has trusted `name`, in this process or in an earlier command."""
    identity = _identity(name)
    return identity in _named_in_this_process or os.path.exists(_entry(identity))  # noqa: PTH110


def require_trusted_code(*names: str | Path) -> None:
    """Raise `UntrustedError` unless each name, of code or of an import folder, is trusted."""
    if untrusted := [name for name in dict.fromkeys(names) if not is_trusted(name)]:
        for name in filter(_is_absent, untrusted):
            raise UntrustedError(
                f"A checkpoint or a config file needs the code {name}, which is not here. Give its "
                "place on this machine with --stage, or for a data set with --data."
            )
        raise UntrustedError(
            f"A checkpoint or a config file asks to run code from "
            f"{', '.join(map(_identity, untrusted))}, which you have not named. It would run with "
            f"your rights. If you trust it, add this once: {trust_flags(untrusted)}"
        )


def require_inside(path: Path, folder: Path) -> None:
    """Raise `UntrustedError` if a symbolic link leads `path` out of `folder`.

    A target that the user has trusted for writing is allowed.
    """
    target = os.path.realpath(path)
    name = place_to_write(target)
    if not Path(target).is_relative_to(os.path.realpath(folder)) and not is_trusted(name):
        raise UntrustedError(
            f"{path} is a link to {target}, and training would write there. Replace the link by a "
            f"copy; or if it is your own, add this once: {trust_flags([name])}"
        )


def trust_flags(names: Iterable[str | Path]) -> str:
    """Return the `--trust NAME` flags for `names`, quoted for a shell."""
    return shlex.join(word for name in names for word in ("--trust", str(name).removesuffix("()")))


def code_file(name: str | Path) -> Path | None:
    """Return the file of a `FILE.py:NAME`, or None for any other name."""
    match = _FILE_CODE.fullmatch(str(name))
    return Path(match[1]) if match else None


def _is_absent(name: str | Path) -> bool:
    """Return whether `name` is a `FILE.py:NAME` or `module:Class` whose source does not exist."""
    file = code_file(name)
    return not file.is_file() if file else _identity(name).endswith(f"({_NOT_FOUND})")


def _identity(name: str | Path) -> str:
    """Return the canonical form of `name`, with links and the module's location resolved."""
    if match := _PLACE.fullmatch(str(name)):
        return place_to_write(os.path.realpath(match[1]))
    if match := _FILE_CODE.fullmatch(str(name)):
        return f"{os.path.realpath(match[1])}:{match[2]}"
    if match := _MODULE_CODE.fullmatch(str(name)):
        return f"{name} ({_module_place(match[1])})"
    return os.path.realpath(name)


def _module_place(package: str) -> str:
    """Return where a top-level module would be imported from, without importing it."""
    if module := sys.modules.get(package):
        file = getattr(module, "__file__", None)
        return _places([file] if file else getattr(module, "__path__", []))
    spec = PathFinder.find_spec(package, [*sys.path, str(Path.cwd())]) or find_spec(package)
    if spec is None:
        return _NOT_FOUND
    return _places([spec.origin] if spec.origin else spec.submodule_search_locations or [])


def _places(paths: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(map(os.path.realpath, paths)))


def _entry(identity: str) -> Path:
    """Return the file whose existence records that `identity` is trusted.

    Each name has its own file, so that concurrent commands need no lock.
    """
    digest = hashlib.sha256(os.fsencode(identity)).hexdigest()
    return user_state_path("graphkit") / "trusted" / f"{digest}.json"


def data_exists(path: Path) -> bool:
    """Return whether `path` exists or, for `FILE.py:NAME`, whether that file does."""
    file = code_file(path)
    return path.exists() or (file is not None and file.is_file())
