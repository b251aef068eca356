"""`make imports` holds the rows of docs/architecture.md."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.slow


def lint_imports(folder, file=None, line=""):
    """The linter's verdict on a copy of the installed layout, with `line` added to `file`."""
    for name in ("graphkit", "stages", "cli", "configs"):
        target = folder / "graphkit" / name.removeprefix("graphkit")
        shutil.copytree(ROOT / name, target, ignore=shutil.ignore_patterns("__pycache__"))
    if file:
        with (folder / "graphkit" / file).open("a") as source:
            source.write(f"{line}\n")
    command = [
        Path(sys.executable).with_name("lint-imports"),
        "--no-cache",
        ROOT / "pyproject.toml",
    ]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_source_keeps_every_contract(tmp_path):
    assert lint_imports(tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("file", "line", "contract"),
    [
        ("layers/dense.py", "import graphkit.graph.gradients", "the rows above it"),
        ("export/result.py", "import graphkit.inspection.page", "the rows above it"),
        ("loose.py", "", "the rows above it"),
        ("stages/rpn/losses.py", "import graphkit.stages.deeplab.crf", "import each other"),
        ("cli/train.py", "import graphkit.stages.odometry", "only by name"),
        ("data/pool.py", "import tensorflow", "need no TensorFlow"),
        ("training/loop.py", "import rich", "click and rich"),
        ("stages/rpn/losses.py", "import logging", "through notices"),
    ],
)
def test_a_planted_import_breaks_its_contract(tmp_path, file, line, contract):
    verdict = lint_imports(tmp_path, file, line)
    assert verdict.returncode == 1
    assert f"{contract} BROKEN" in verdict.stdout
