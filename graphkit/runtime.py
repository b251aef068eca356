"""The process around TensorFlow: importing it without its start-up noise, and its memory."""

import ctypes
import functools
import importlib
import os
import sys
import tempfile

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # glibc's options


@functools.cache
def load_tensorflow() -> str:
    """Import TensorFlow and find the devices. Returns what it printed meanwhile.

    The banners come from C++, so only redirecting file descriptor 2 silences them. The text is
    kept because it holds the reason when a GPU is missing.
    """
    if "tensorflow" in sys.modules:
        return ""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # Off by default on AMD processors, where it also doubles the speed of convolutions.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # oneDNN's own pool never gives memory back, whatever `tune_allocator` asks for.
    os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")
    sys.stderr.flush()
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        loaded = False
        try:
            tf = importlib.import_module("tensorflow")
            tf.config.list_physical_devices()
            loaded = True
        finally:
            sys.stderr.flush()
            os.dup2(stderr, 2)
            os.close(stderr)
            log.seek(0)
            printed = log.read().decode(errors="replace")
            if not loaded:
                sys.stderr.write(printed)
    tf.get_logger().setLevel("ERROR")
    return printed


def tune_allocator(frugal: bool) -> None:
    """Have glibc keep freed tensors' memory for the next ones, or if `frugal`, give it back.

    Kept memory lies in pieces that later tensors may not fit, which can double the peak. Memory
    that was given back costs page faults, about a tenth of a step.
    """
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.mallopt(_M_MMAP_THRESHOLD, 2**19 if frugal else 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**19 if frugal else 2**30)
        libc.mallopt(_M_TOP_PAD, 2**17 if frugal else 2**26)
        libc.malloc_trim(0)


def core_count() -> int:
    """The cores that this process may use, which a scheduler can make fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
