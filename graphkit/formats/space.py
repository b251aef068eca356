"""Room on disk: refusing work that will not fit, and naming the folder that has filled up."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphkit.errors import RunError

__all__ = ["writing_in"]

_OTHER_CAUSES = "If the disk has room, a quota, a limit on files or the memory ran out."


def size_text(count: float) -> str:
    """A number of bytes, in the decimal unit that suits it."""
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count / 1e3:.1f} kB"


def temporary_folder() -> Path:
    return Path(tempfile.gettempdir())


def require_space(folder: Path, needed: int, purpose: str) -> None:
    """Refuse unless `folder` has room for `needed` bytes. `purpose` starts the sentence."""
    if needed > (free := shutil.disk_usage(folder).free):
        raise RunError(
            f"{purpose} takes {size_text(needed)}, and {folder} has {size_text(free)} free. "
            f"{_remedy(folder)}"
        )


def is_full_disk(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Add the folder to an error about a full disk. A failed `write` names no file by itself."""
    try:
        yield
    except OSError as error:
        if is_full_disk(error) and error.filename is None:
            error.filename = str(folder)
        raise


def full_disk_error(error: OSError) -> RunError:
    """For an error that `is_full_disk`. Only standard output is written outside `writing_in`."""
    if error.filename is None:
        return RunError(f"No space left for this command's output. {_OTHER_CAUSES}")
    path = Path(os.fsdecode(error.filename)).absolute()
    folder = next((place for place in (path, *path.parents) if os.path.isdir(place)), path)  # noqa: PTH112
    return RunError(f"No space left in {folder}. {_remedy(folder)} {_OTHER_CAUSES}")


def _remedy(folder: Path) -> str:
    if folder == temporary_folder():
        return "Free some space, or set TMPDIR to a folder on a larger disk."
    return "Free some space, or write to another disk."
