"""The installed product, used from a folder that holds a user's own `cli.py` and `configs/`."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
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


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, clone)  # via the sdist
    (file,) = folder.glob("*.whl")
    return file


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


def test_an_installed_copy_runs_the_main_job(wheel, tmp_path):
    graphkit = install(tmp_path, wheel)
    short = ["--steps", 2, "--set", "stages.stage1.train.steps=2"]
    output = graphkit("train", "--stage", "stage2", *short, *TINY["stage2"])
    assert "stage1 finished at step 2" in output and "stage2 finished at step 2" in output


def test_an_installed_copy_runs_a_tensorflow_1_program(wheel, tmp_path):
    graphkit = install(tmp_path, wheel)
    shutil.copy(ROOT / "examples/tf1_program/train.py", tmp_path)
    assert "step 1: loss 0.6926" in graphkit("run", "train.py", "--steps", 1)
    assert (tmp_path / "shapes_model/model.ckpt-1.index").is_file()


def test_installing_from_git_gives_the_wheels_files(clone, wheel, tmp_path):
    install(tmp_path, f"git+file://{clone}")
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.startswith("graphkit/")]
        assert "graphkit/configs/deepv2d/rooms.npz" in names
        assert [n for n in names if (packages / n).read_bytes() != archive.read(n)] == []


TYPED_PROGRAM = """
import graphkit
from graphkit import layers

class Scans(graphkit.Dataset): ...

def data_of(stage: graphkit.Stage[graphkit.Config, Scans]) -> None:
    reveal_type(stage.training_data().train)

reveal_type(graphkit.train)
reveal_type(layers.dense)
graphkit.train("rpn", run_dir=3)
graphkit.trian
"""


def test_a_users_type_checker_sees_real_signatures(wheel, tmp_path):
    install(tmp_path, wheel)
    (tmp_path / "mine.py").write_text(TYPED_PROGRAM)
    command = [sys.executable, "-m", "mypy", "--python-executable", "env/bin/python", "mine.py"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert 'Revealed type is "mine.Scans"' in said
    assert re.search(r'"def \(stage: .*Settings \| None =, run_dir: .*Generator\[', said), said
    assert "def (context: graphkit.tower.context.Context, x:" in said
    assert re.findall(r"error: .*\[([\w-]+)\]", said) == ["arg-type", "attr-defined"]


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
