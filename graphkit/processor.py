"""The processor's name and instruction sets, and which of them oneDNN uses."""

import functools
import os
import platform
import sys
from pathlib import Path


@functools.cache
def _facts() -> dict[str, str]:
    """Return the fields of `/proc/cpuinfo` by name, or nothing on other systems than Linux."""
    text = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    return {k.strip(): v.strip() for k, _, v in (ln.partition(":") for ln in text.splitlines())}


def processor_name() -> str:
    return _facts().get("model name", platform.machine())


def instruction_sets() -> list[str]:
    """Return the CPU's feature flags as Linux names them, or an empty list on other systems."""
    return _facts().get("flags", _facts().get("Features", "")).split()


def onednn_uses_avx2() -> bool:
    """Return whether AVX2 is the widest instruction set that the CPU and oneDNN's limit allow.

    The limit is the environment variable `ONEDNN_MAX_CPU_ISA`.
    """
    limited = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith("AVX2")
    return "avx2" in instruction_sets() and (limited or "avx512f" not in instruction_sets())
