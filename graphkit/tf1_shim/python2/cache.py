"""Results of slow work on a program's files, kept in the user's cache folder.

An entry that is missing, damaged or out of date is made again, so the folder can be deleted.
"""

import functools
import hashlib
import marshal
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path


def digest(content: bytes) -> bytes:
    """Return a short checksum."""
    return hashlib.sha256(content).digest()[:16]


def load(name: str, content: bytes = b"") -> Any:
    """Return what was stored under `name` for the same `content`, or None."""
    try:
        stored = _file(name).read_bytes()
    except (OSError, RuntimeError):  # the second if there is no home folder
        return None
    seal, value = stored[:16], stored[16:]
    return marshal.loads(value) if seal == _seal(content, value) else None


def store(name: str, value: Any, content: bytes = b"") -> None:
    """Replace the entry `name`, if the folder can be written. `value` may hold code objects."""
    data = marshal.dumps(value)
    with suppress(OSError, RuntimeError):
        file = _file(name)
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = file.with_suffix(f".{os.getpid()}")
        unfinished.write_bytes(_seal(content, data) + data)
        unfinished.replace(file)


def _file(name: str) -> Path:
    return user_cache_path("graphkit") / "python2" / digest(os.fsencode(name)).hex()


def _seal(content: bytes, value: bytes) -> bytes:
    return digest(_translator() + digest(content) + value)


@functools.cache
def _translator() -> bytes:
    """Return a checksum of Python's version and options, and of the code that makes entries."""
    shim = Path(__file__).parents[1]
    files = [shim / "source.py", *shim.glob("python2/*.py"), *shim.glob("old_libraries/*.py")]
    python = f"{sys.version} {sys.flags.optimize}".encode()
    return digest(python + b"".join(file.read_bytes() for file in sorted(files)))
