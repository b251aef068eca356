"""No usual layer reaches one of oneDNN's reference kernels, which are 100 times slower."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("limit", ["ALL", "AVX2"], ids=["no limit", "AVX2"]),
]


def kernels_of_sweep(mode, limit):
    """Return each (case, kind of primitive, kernel's name) that oneDNN says it ran."""
    done = subprocess.run(
        [sys.executable, "-m", "support.kernel_sweep", mode],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"ONEDNN_VERBOSE": "1", "ONEDNN_MAX_CPU_ISA": limit},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout[-500:] + done.stderr[-3000:]
    case, ran = None, set()
    for line in done.stdout.splitlines():
        if line.startswith("case "):
            case = line
        elif found := re.search(r",exec,cpu,(\w+),([^,]+),", line):
            ran.add((case, *found.groups()))
    return ran


def is_reference(kernel):
    return re.search(r"\bref(\b|_)", kernel) is not None


def test_no_layer_runs_a_reference_kernel(limit):
    ran = kernels_of_sweep("quick", limit)
    assert {kind for _, kind, _ in ran} >= {"convolution", "pooling"}
    assert sorted(each for each in ran if is_reference(each[2])) == []


def test_without_the_rules_the_log_shows_one(limit):
    assert any(is_reference(kernel) for _, _, kernel in kernels_of_sweep("plain", limit))
