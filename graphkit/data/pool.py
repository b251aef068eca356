"""A pool that calls one loading function, on threads or in forked processes."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

from graphkit.notices import Notice, collected, notify
from graphkit.runtime import core_count

_MAX_DEFAULT_COUNT = 16
_QUICK_SECONDS = 0.0005  # a shorter load is not worth handing to another thread
# Threads are bypassed only after this many quick loads in a row, since slow ones still need them.
_QUICK_STREAK = 30
_inherited: list[Callable[..., Any]] = []  # in a child process: the function that it serves


def loader_count(asked: int | None) -> int:
    """Return `asked`, or by default one loader per core, up to 16."""
    return asked or min(core_count(), _MAX_DEFAULT_COUNT)


class Loaders:
    """A pool of `count` threads, or forked `processes`, that call `load` (None: `loader_count`).

    Forking hands a child the open data set without pickling it or importing TensorFlow again. In
    exchange, `load` must not use TensorFlow there.
    """

    def __init__(self, load: Callable[..., Any], count: int | None, processes: bool) -> None:
        self.count = loader_count(count)
        self._load, self._quick_in_a_row = load, 0
        self._call = _call_inherited if processes else self._call_timed
        self._pool: Executor
        if processes:
            fork = multiprocessing.get_context("fork")
            self._pool = ProcessPoolExecutor(self.count, fork, _become_loader, (load, os.getpid()))
            self._pool.submit(int).result()  # forks now, rather than from a TensorFlow thread
        else:
            self._pool = ThreadPoolExecutor(self.count, "graphkit-input")

    def submit(self, *arguments: Any) -> Callable[[], Any]:
        """Start `load(*arguments)`, and return a function that waits for its result or error.

        While loads are very quick, that function does the loading itself, on the caller's thread.
        `load` is the function that this pool was made with.
        """
        if self._quick_in_a_row >= _QUICK_STREAK:
            return lambda: self._call_timed(*arguments)[0]
        future = self._pool.submit(self._call, *arguments)

        def wait() -> Any:
            result, notices = future.result()
            for notice in notices:
                notify(notice)
            return result

        return wait

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _call_timed(self, *arguments: Any) -> tuple[Any, list[Notice]]:
        """Call `load`, note whether it was quick, and return its result and no notices."""
        start = time.perf_counter()
        result = self._load(*arguments)
        is_quick = time.perf_counter() - start < _QUICK_SECONDS
        self._quick_in_a_row = self._quick_in_a_row + 1 if is_quick else 0
        return result, []


def _call_inherited(*arguments: Any) -> tuple[Any, list[Notice]]:
    """Call the child process's `load`, and return its result and the notices that it gave.

    The notices go back with the result because the listeners are in the parent.
    """
    with collected() as notices:
        return _inherited[0](*arguments), notices


def _become_loader(load: Callable[..., Any], parent: int) -> None:
    """Set up a forked child to serve `load`, and to exit when the process `parent` does."""
    _inherited.append(load)
    # Ctrl-C goes to the whole process group, but the parent still needs input to finish its step.
    signal.set_wakeup_fd(-1)
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()


def _exit_with_parent(parent: int) -> None:
    """Wait until the process `parent` is gone, then exit: an orphan would keep the run locked."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
