"""`make bench`: the tables, then their main figures in one. `-m benchmarks.NAME` prints one.

It leaves out `tf115`, which needs a second Python, and `gpu`.
"""

import json
import os
import subprocess
import sys
import tempfile

from benchmarks.common import HEADLINES, print_table
from graphkit.trials.doctor import describe_processor

SECTIONS = (
    *("steps", "engine", "readers", "exports", "inspection"),
    *("programs", "imported", "turns", "towers", "growth", "data_size", "video", "lowered_step"),
)

with tempfile.NamedTemporaryFile("r") as headlines:
    environment = os.environ | {HEADLINES: headlines.name}
    for name in SECTIONS:
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True, env=environment)
    heading = ["Work", "Floor", "Peer", "graphkit", "Target"]
    cpu = describe_processor()
    title = f"In short, on {cpu['cores']} cores of {cpu['name']} ({', '.join(cpu['instructions'])})"
    print_table(title, heading, [*map(json.loads, headlines)])
