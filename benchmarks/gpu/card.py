"""Asking nvidia-smi about the card that CUDA numbers 0."""

import ctypes
import functools
import subprocess
import uuid
from contextlib import suppress


def query(field: str) -> float | None:
    """Return one of `nvidia-smi --query-gpu`'s numbers, or None if it is not to be had.

    A MIG instance, for one, has neither its utilisation nor its memory there.
    """
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        command = ["nvidia-smi", f"--id={_identity()}", f"--query-gpu={field}"]
        command.append("--format=csv,noheader,nounits")
        return float(subprocess.check_output(command, text=True, timeout=20))
    return None


@functools.cache
def _identity() -> str:
    """Return the card's UUID. nvidia-smi's own numbers ignore CUDA_VISIBLE_DEVICES."""
    driver = ctypes.CDLL("libcuda.so.1")
    device, identity = ctypes.c_int(), ctypes.create_string_buffer(16)
    if (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetUuid(identity, device)
    ):
        raise OSError("The driver does not identify the first GPU.")
    return f"GPU-{uuid.UUID(bytes=identity.raw)}"
