"""The processor's name and instruction sets, and which of them oneDNN uses."""

import functools
import os
import platform
import sys
from pathlib import Path


@functools.cache
def _facts() -> dict[str, str]:
    text = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    return {k.strip(): v.strip() for k, _, v in (ln.partition(":") for ln in text.splitlines())}


def processor_name() -> str:
    return _facts().get("model name", platform.machine())


def instruction_sets() -> list[str]:
    """As Linux names them. Empty on other systems."""
    return _facts().get("flags", _facts().get("Features", "")).split()


def onednn_uses_avx2() -> bool:
    """True if AVX2 is the widest that the processor has, or that `ONEDNN_MAX_CPU_ISA` allows."""
    limited = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith("AVX2")
    return "avx2" in instruction_sets() and (limited or "avx512f" not in instruction_sets())
