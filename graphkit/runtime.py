"""The process around TensorFlow: importing it quietly, and the memory, cores and disk it has."""

import ctypes
import errno
import functools
import gc
import importlib
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # glibc's options
_KERAS_MODULE = "keras.src.optimizers"
_owns_process = False


@functools.cache
def load_tensorflow() -> str:
    """Import TensorFlow and find the devices. Returns what it printed meanwhile.

    The text is kept because it holds the reason when a GPU is missing.
    """
    was_loaded = "tensorflow" in sys.modules
    with importing_tensorflow() as printed:
        if was_loaded:
            return ""
        with collector_paused(), _keras_postponed():
            tf = importlib.import_module("tensorflow")
            if _owns_process:
                gc.freeze()  # modules stay anyway, so no collection need go through them
        tf.config.list_physical_devices()
    tf.get_logger().setLevel("ERROR")
    if _owns_process:
        # Tracing any function starts the eager context, which would open every GPU. Sessions
        # choose their own.
        tf.config.set_visible_devices([], "GPU")
    return printed.getvalue()


@contextmanager
def importing_tensorflow() -> Iterator[io.StringIO]:
    """Prepare the environment for TensorFlow's import in the block, and keep its banners quiet.

    What is yielded holds them afterwards. They come from C++, so only redirecting file descriptor 2
    silences them. If the block fails, they are printed after all.
    """
    # A GPU's first allocator stays for the process, and may be made before any session's options.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    printed = io.StringIO()
    if "tensorflow" in sys.modules:
        yield printed
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # oneDNN is off by default on AMD processors, but doubles the speed of convolutions there too.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    sys.stderr.flush()
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        loaded = False
        try:
            yield printed
            loaded = True
        finally:
            sys.stderr.flush()
            os.dup2(stderr, 2)
            os.close(stderr)
            log.seek(0)
            printed.write(log.read().decode(errors="replace"))
            if not loaded:
                sys.stderr.write(printed.getvalue())


@contextmanager
def collector_paused() -> Iterator[None]:
    """Turn off Python's garbage collector inside the block.

    Use it while making many long-lived objects, which the collector would scan again and again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _keras_postponed() -> Iterator[None]:
    """Keep TensorFlow from importing Keras inside the block, if graphkit owns the process.

    Keras, with SciPy and Matplotlib, takes a quarter of TensorFlow's import time. `tf.keras` still
    loads it on first use. Only the module that TensorFlow asks for is hidden, because `import
    tensorflow.keras` depends on TensorFlow's finding the package.
    """
    postponed = _owns_process and _KERAS_MODULE not in sys.modules
    if postponed:
        sys.modules[_KERAS_MODULE] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if postponed:
            del sys.modules[_KERAS_MODULE]


def own_process() -> None:
    """Declare that graphkit is the whole program, and so may tune the allocator and choose GPUs.

    The command line does; a library must not. Call this before TensorFlow loads.
    """
    global _owns_process
    _owns_process = True


def hide_gpus() -> None:
    """Hide all GPUs from this process.

    It has no effect once TensorFlow is loaded. It is for a command whose libraries create sessions
    of their own.
    """
    if "tensorflow" not in sys.modules:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def tune_allocator(low_memory: bool) -> None:
    """Make malloc keep freed memory for later tensors or, if `low_memory`, return it to the system.

    Returned memory costs page faults, up to a third of a step's time. Large tensors come from
    oneDNN's pool, which never shrinks, unless `low_memory` is asked for before the process makes
    its first tensor. Does nothing without `own_process`.
    """
    if not _owns_process:
        return
    if low_memory:
        os.environ.setdefault("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", "1")
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.mallopt(_M_MMAP_THRESHOLD, 2**19 if low_memory else 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**19 if low_memory else 2**30)
        libc.mallopt(_M_TOP_PAD, 2**17 if low_memory else 2**26)
        libc.malloc_trim(0)


def core_count() -> int:
    """Return the number of cores that this process may use, which a scheduler can restrict."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` is Python's or TensorFlow's out-of-memory error."""
    tf = sys.modules.get("tensorflow")  # if it is not loaded, it has not raised
    return isinstance(error, (MemoryError, tf.errors.ResourceExhaustedError) if tf else MemoryError)


@contextmanager
def tensorflow_writing(path: Path) -> Iterator[None]:
    """Turn TensorFlow's full-disk errors inside the block into `OSError(ENOSPC)` for `path`.

    TensorFlow keeps no errno. It has one class for a full disk, a quota and no memory, and another
    for a file past its size limit, so wrap only code that writes files.
    """
    errors = sys.modules["tensorflow"].errors
    try:
        yield
    except (errors.ResourceExhaustedError, errors.OutOfRangeError) as error:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error


def has_nvidia_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return shutil.which("nvidia-smi") is not None
    return True
