"""Child processes in which glibc notices a write past the end of an allocation."""

import ctypes.util
import os
import subprocess
import sys


def run_with_heap_checks(*arguments, **options):
    """Run Python with `arguments`, and require that it ends well. Returns the finished process."""
    checks = {"MALLOC_CHECK_": "3", "MALLOC_PERTURB_": "165"}
    if library := ctypes.util.find_library("c_malloc_debug"):  # part of libc itself before 2.34
        checks["LD_PRELOAD"] = library
    command = [sys.executable, "-P", *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | checks, capture_output=True, text=True, timeout=1500, **options
    )
    assert done.returncode == 0, f"{done.returncode}\n{done.stdout[-500:]}\n{done.stderr[-3000:]}"
    return done
