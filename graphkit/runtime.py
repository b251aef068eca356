"""The process around TensorFlow: importing it without its start-up noise, and its memory."""

import ctypes
import functools
import importlib
import os
import sys
import tempfile

_M_MMAP_THRESHOLD = -3  # glibc's number for the option
_OWN_MAPPING_BYTES = 2**19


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


def return_freed_memory() -> None:
    """Hand large tensors' memory back to the system at once, at the price of page faults.

    By default oneDNN's pool and glibc both keep it, in pieces that later tensors may not fit,
    and recomputing saves nothing. The pool is chosen for good when the first tensor is made.
    """
    os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _OWN_MAPPING_BYTES)
