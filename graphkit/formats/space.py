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
    """Format a number of bytes in a suitable decimal unit, such as "1.5 GB"."""
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count / 1e3:.1f} kB"


def temporary_folder() -> Path:
    return Path(tempfile.gettempdir())


def require_space(folder: Path, needed: int, purpose: str) -> None:
    """Raise RunError unless `folder` has `needed` bytes free.

    `purpose` is the subject of the message: "<purpose> takes 2.0 GB, and ...".
    """
    if needed > (free := shutil.disk_usage(folder).free):
        raise RunError(
            f"{purpose} takes {size_text(needed)}, and {folder} has {size_text(free)} free. "
            f"{_remedy(folder)}"
        )


def is_full_disk(error: OSError) -> bool:
    """Return whether `error` means a full disk, an exceeded quota or a limit on file size."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Set `folder` as the `filename` of a full-disk OSError that the block raises without one.

    A failed `write` names no file by itself, so the user would not learn which disk is full.
    """
    try:
        yield
    except OSError as error:
        if is_full_disk(error) and error.filename is None:
            error.filename = str(folder)
        raise


def full_disk_error(error: OSError) -> RunError:
    """Return the RunError that explains an `is_full_disk` error and names the full folder.

    An error without a file name comes from standard output, as all other writes use `writing_in`.
    """
    if error.filename is None:
        return RunError(f"No space left for this command's output. {_OTHER_CAUSES}")
    path = Path(os.fsdecode(error.filename)).absolute()
    folder = next((place for place in (path, *path.parents) if os.path.isdir(place)), path)  # noqa: PTH112
    return RunError(f"No space left in {folder}. {_remedy(folder)} {_OTHER_CAUSES}")


def _remedy(folder: Path) -> str:
    """Return a sentence that tells the user what to do when `folder` is full."""
    if folder == temporary_folder():
        return "Free some space, or set TMPDIR to a folder on a larger disk."
    return "Free some space, or write to another disk."
