"""The installed product, used from a folder that holds a user's own `cli.py` and `configs/`."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.stages import TINY

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path_factory.mktemp("clone")
    run("git", "clone", "--quiet", ROOT, folder)
    return folder


def install(folder, *requirements):
    """A new environment with `requirements`. It borrows this one's dependencies, 3 GB of them."""
    venv.create(folder / "env")
    python = folder / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *requirements)
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    for name in ("cli.py", "configs/__init__.py", "stages/__init__.py"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("raise SystemExit('imported the user\\'s own module')")
    assert run(python, "-c", "import graphkit; print(graphkit.__path__)", cwd=folder) == (
        f"{[str(packages / 'graphkit')]}\n"
    )
    return lambda *arguments: run(python, "-m", "graphkit", *arguments, cwd=folder)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(clone, tmp_path, source):
    requirement = f"git+file://{clone}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", clone)  # via the sdist
        (requirement,) = tmp_path.glob("dist/*.whl")
    graphkit = install(tmp_path, requirement)
    short = ["--steps", 2, "--set", "stages.stage1.train.steps=2"]
    output = graphkit("train", "--stage", "stage2", *short, *TINY["stage2"])
    assert "stage1 finished at step 2" in output and "stage2 finished at step 2" in output


def test_an_installed_plug_in_trains_resumes_passes_the_check_and_exports(clone, tmp_path):
    graphkit = install(tmp_path, clone, clone / "examples")
    assert "blobs" in [stage["name"] for stage in json.loads(graphkit("stages", "--json"))]
    for steps in (3, 6):
        graphkit("train", "--stage", "blobs", "--towers", 2, "--steps", steps, "--log-every", 1)
    lines = map(json.loads, (tmp_path / "runs/blobs/metrics.jsonl").read_text().splitlines())
    assert [line["step"] for line in lines if line["split"] == "train"] == [1, 2, 3, 4, 5, 6]
    graphkit("inspect-graph", "--stage", "blobs", "--towers", 2, "--check")
    graphkit("export-ckpt", "runs/blobs", "--format", "saved-model", "--output", "model")
    assert (tmp_path / "model/saved_model.pb").is_file()
