"""Keeping two commands out of one folder, also on file systems that have no locks.

A lock is an `flock` on a file that names its holder, so the system frees it however the process
ends. Many cluster file systems lack `flock`. There the holder renews a lease beside that file.
"""

import errno
import fcntl
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import IO

from graphkit.errors import InputError
from graphkit.notices import Notice, notify

OUTPUT_LOCK = ".graphkit-lock"
#: How long a lease lasts when its holder, on another machine, has stopped renewing it.
LEASE_SECONDS = 30.0

_RENEWAL_SECONDS = 1.0
_TRIES, _PAUSE_SECONDS = 10, 0.02
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)
_HOLDER = re.compile(r"process ([0-9]{1,9}) on (.*)")
_held_outputs: set[tuple[int, str]] = set()  # by thread and real path


def this_process() -> str:
    """Return "process PID on HOST", as a lock file names its holder."""
    return f"process {os.getpid()} on {os.uname().nodename}"


@contextmanager
def holding(lock: Path, subject: str, flag: str, *, keep: bool = True) -> Iterator[None]:
    """Hold the lock file `lock` for the block, or raise InputError if another process has it.

    `subject` starts that error's message, as in "runs/a is in use by another run", and `flag` is
    the option that the user should change. Unless `keep`, the file is removed afterwards.
    """
    with ExitStack() as stack:
        try:
            file = _acquire(lock, stack)
        except OSError as error:
            raise InputError(
                f"Cannot write to {lock.parent}: {error.strerror}. Choose another {flag}."
            ) from None
        if file is None:
            raise InputError(f"{subject} ({_holder(lock)}). Wait for it, or choose another {flag}.")
        if not keep:
            stack.callback(lock.unlink, missing_ok=True)
        file.truncate(0)
        os.write(file.fileno(), f"{this_process()}\n".encode())
        yield


@contextmanager
def holding_output(folder: Path, name: str | None = None) -> Iterator[None]:
    """Lock an output folder for the block, or only the result called `name` in it.

    Raise InputError if another command has the lock; one thread may nest these blocks. Afterwards
    the lock file is removed, and so is the folder if it was created for the lock and is still
    empty.
    """
    lock = folder / (OUTPUT_LOCK if name is None else hidden_name(name, "lock"))
    key = threading.get_ident(), os.path.realpath(lock)
    if key in _held_outputs:
        yield
        return
    if lock.is_symlink():
        raise InputError(f"{lock} is a link, where graphkit keeps a lock. Remove it.")
    places = [folder.absolute(), *folder.absolute().parents]
    made = list(takewhile(lambda place: not os.path.lexists(place), places))
    if not (nearest := places[len(made)]).is_dir():
        raise InputError(f"{nearest} is a file, not a folder. Choose another --output.")
    subject = f"{folder / (name or '')} is being written by another command"
    _held_outputs.add(key)
    try:
        with holding(lock, subject, "--output", keep=False):
            yield
    finally:
        _held_outputs.remove(key)
        with suppress(OSError):
            for place in made:
                place.rmdir()


def hidden_name(name: str, purpose: str) -> str:
    """Return `.graphkit-<purpose>-<name>`, with `name` shortened to suit any file system."""
    return f".graphkit-{purpose}-{os.fsdecode(os.fsencode(name)[-200:])}"


def is_held(lock: Path) -> bool:
    """Return whether a live process holds the lock file, without writing or waiting."""
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            return isinstance(error, BlockingIOError)
        if (renewed := _renewed_at(lock)) is None:
            return False
        is_alive = _holder_is_alive(lock)
        return time.time() - renewed < LEASE_SECONDS if is_alive is None else is_alive
    return False


def has_locks(folder: Path) -> bool:
    """Return whether `folder`'s file system has both `flock` and `lockf`, which SQLite uses."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in _NO_LOCKS
    return True


def _acquire(lock: Path, stack: ExitStack) -> IO[bytes] | None:
    """Lock the file until `stack` closes and return it open, or None if another process has it."""
    for _ in range(_TRIES):
        # A holder that has just finished may remove the file, or its folder, at any moment.
        with suppress(BlockingIOError, FileNotFoundError):
            lock.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(lock.open("ab"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
                if not _take_lease(lock, stack):
                    return None
                return stack.enter_context(lock.open("ab"))
            if os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                return file
        time.sleep(_PAUSE_SECONDS)  # `is_held` takes the lock for an instant
    lock.parent.mkdir(parents=True, exist_ok=True)  # if this is what failed, raise its error
    return None


def _take_lease(lock: Path, stack: ExitStack) -> bool:
    """Take the lease that stands in for `flock` until `stack` closes; return whether it was free.

    If another machine holds the lease, wait until it is either renewed or expires.
    """
    from filelock import SoftFileLease, Timeout  # slow to import, and seldom needed

    if (renewed := _renewed_at(lock)) is not None:
        is_alive = _holder_is_alive(lock)
        if is_alive:  # a suspended holder renews nothing, but keeps its lease
            return False
        if is_alive is None:
            text = f"Waiting up to {LEASE_SECONDS:g} s to see whether {_holder(lock)} still runs."
            notify(Notice(text, warning=False))
    lease = SoftFileLease(
        _lease_file(lock),
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=_RENEWAL_SECONDS,
        thread_local=False,
    )
    try:
        lease.acquire(
            timeout=2 * LEASE_SECONDS, cancel_check=lambda: _renewed_at(lock) not in (None, renewed)
        )
    except Timeout:
        return False
    stack.callback(lease.release)
    return True


def _lease_file(lock: Path) -> Path:
    return lock.with_name(f"{lock.name}.lease")


def _renewed_at(lock: Path) -> float | None:
    """Return when the lock's lease was last renewed, in Unix seconds, or None if it has none."""
    try:
        return _lease_file(lock).lstat().st_mtime
    except FileNotFoundError:
        return None


def _holder(lock: Path) -> str:
    """Return the "process PID on HOST" in a lock file, or a stand-in phrase if it is unreadable."""
    with suppress(OSError), lock.open(errors="replace") as file:
        return file.read(300).strip()
    return "a process that has just ended"


def _holder_is_alive(lock: Path) -> bool | None:
    """Return whether the process that `lock` names still runs, or None if on another host."""
    import psutil

    named = _HOLDER.fullmatch(_holder(lock))
    if named is None or named[2] != os.uname().nodename:
        return None
    try:
        process = psutil.Process(int(named[1]))
        # A process that started after the lock was taken has merely reused the holder's PID.
        is_holder = process.create_time() < lock.stat().st_mtime + 2
        return is_holder and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, OSError):
        return False
