"""`make bench`: every table. `python -m benchmarks.steps` and the like print one."""

import subprocess
import sys

for name in (
    "steps",
    "engine",
    "imported",
    "readers",
    "towers",
    "growth",
    "video",
    "inspection",
    "lowered_step",
):
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
