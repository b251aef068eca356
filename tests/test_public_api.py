"""The public surface: what releases had is still there, and what is there is listed and typed."""

import ast
import importlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import graphkit
from support import snapshots
from support.cli import assert_same_run, train
from support.snapshots import public_modules
from support.stages import TINY

ROOT = Path(__file__).parents[1]
RELEASES = sorted((ROOT / "tests/fixtures/api").glob("*.json"))
#: Released names that are gone or take other arguments, and how the changelog calls each.
REMOVED = {
    "graphkit:Context.constant": "Context.constant",
    "graphkit:DataReport": "DataReport.corrections",
    "graphkit:DataReport.corrections": "DataReport.corrections",
    "graphkit:Model": "Model(stage, weights)",
    "graphkit:Model.mean_scalars": "Model.mean_scalars",
    "graphkit:Settings.idle_warnings": "Settings.idle_warnings",
    "graphkit:Splits": "Splits.warnings",
    "graphkit:Splits.warnings": "Splits.warnings",
}


def accepts_the_same_calls(then, now):
    """Whether parameters `now` take every call that `then` took, with the same meaning."""
    positional = then[: then.index("*")] if "*" in then else then
    places = [[word.partition("=")[0] for word in words] for words in (positional, now)]
    names = {word.partition("=")[0] for word in then}
    return (
        places[1][: len(positional)] == places[0]
        and all(word in now or word in places[1] for word in then if word != "*")
        and all("=" in word or word[0] == "*" or word in names for word in now)
    )


@pytest.mark.parametrize(
    ("now", "verdict"),
    [
        ("a b=1 * c=2", True),
        ("a=0 b=1 new=3 * more=4 c=2", True),
        ("a b=1 c=2", True),
        ("a new=3 b=1 * c=2", False),
        ("a * b=1 c=2", False),
        ("a b=5 * c=2", False),
        ("a b * c=2", False),
        ("a b=1", False),
        ("a b=1 * c=2 new", False),
    ],
)
def test_the_comparison_tells_a_break_from_an_addition(now, verdict):
    assert accepts_the_same_calls(["a", "b=1", "*", "c=2"], now.split()) == verdict


@pytest.mark.parametrize("file", RELEASES, ids=lambda file: file.stem)
def test_every_released_name_signature_and_flag_still_works(file):
    flags, broken = snapshots.flags(), []
    for name, then in json.loads(file.read_text()).items():
        if name.startswith("graphkit "):
            broken += [f"{name} {f}" for f in then if f not in flags[name.split()[1]]]
            continue
        if name in REMOVED and file != RELEASES[-1]:
            continue
        now = snapshots.parameters(snapshots.resolve(name))
        if then is not None and not accepts_the_same_calls(then, now):
            broken.append(f"{name}: {then} is now {now}")
    assert broken == []


def test_each_removed_name_has_an_upgrade_step():
    changelog = (ROOT / "CHANGELOG.md").read_text()
    assert [name for name in REMOVED.values() if f"| `{name}" not in changelog] == []


def test_the_public_api_grows_only_with_its_snapshot():
    """Every name here is a promise, so adding one should be a decision."""
    held = {name for file in RELEASES for name in json.loads(file.read_text())}
    assert set(snapshots.api(snapshots.public_names())) - held == set()


def test_the_manual_lists_exactly_the_public_modules():
    page = (ROOT / "docs/formats-and-api.md").read_text().partition("## The public API")[2]
    listed = {}
    for first, second in re.findall(r"^\| ([^|]+) \| ([^|]+) \|", page, re.MULTILINE):
        module = first.strip("`") if first.startswith("`") else "graphkit"
        listed.setdefault(module, set()).update(re.findall(r"`(\w+)`", second))
    listed["graphkit"].remove("graphkit")  # the table's heading
    assert listed == public_modules()


def test_type_checkers_see_the_names_that_load_lazily():
    tree = ast.parse(Path(graphkit.__file__).read_text())
    (block,) = [n for n in tree.body if isinstance(n, ast.If) and isinstance(n.test, ast.Name)]
    seen = {alias.asname: line.module for line in block.body for alias in line.names}
    assert sorted(seen) == graphkit.__all__
    typed = {name: getattr(importlib.import_module(seen[name]), name) for name in seen}
    assert [name for name in seen if typed[name] is not getattr(graphkit, name)] == []


def engine_names(file):
    """(module, name) for each thing that a file takes from graphkit."""
    tree, modules = ast.parse(file.read_text()), {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules |= {a.asname or a.name: a.name for a in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("graphkit"):
            for alias in node.names:
                if (whole := f"{node.module}.{alias.name}") in sys.modules:
                    modules[alias.asname or alias.name] = whole
                else:
                    yield node.module, alias.name
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            module = modules.get(ast.unparse(node.value), "")
            if module.startswith("graphkit"):
                yield module, node.attr


def test_the_built_in_stages_use_public_names_only():
    public = public_modules()
    used = {pair for file in ROOT.glob("stages/**/*.py") for pair in engine_names(file)}
    engine = {(m, name) for m, name in used if not m.startswith("graphkit.stages")}
    assert ("graphkit.layers", "conv") in engine
    internal = {(m, name) for m, name in engine if name not in public.get(m, ())}
    assert {pair for pair in internal if "configs" not in ".".join(pair)} == set()


def test_a_copy_of_a_built_in_stage_trains_alike_as_a_plug_in(tmp_path, monkeypatch, trained_run):
    monkeypatch.chdir(tmp_path)
    for file in Path(shutil.copytree(ROOT / "stages/rpn", "my_rpn")).glob("*.py"):
        file.write_text(file.read_text().replace("graphkit.stages.rpn", "my_rpn"))
    train("my_rpn.stage:Rpn", "run", "--steps", 2, "--init-from", "none", *TINY["rpn"])
    assert_same_run(tmp_path / "run", trained_run("rpn"))


def python(script, folder):
    done = subprocess.run(
        [sys.executable, "-P", "-c", script], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_writing_a_stage_and_its_settings_needs_no_tensorflow(tmp_path):
    script = """
import sys
import graphkit.data, graphkit.stage, graphkit.tower
from graphkit import Dataset, Settings, Stage, TowerOutput
for stage in ("stage2", "crf-finetune", "rpn", "odometry"):
    Settings().resolve(stage)
print("tensorflow" in sys.modules)
"""
    assert python(script, tmp_path) == "False\n"


@pytest.mark.slow
def test_a_neighbour_comes_after_a_module_but_before_a_plain_folder(tmp_path):
    for folder in ("code", "data"):
        (tmp_path / folder).mkdir()
    (tmp_path / "code/data.py").write_text("SIZE = 16")
    (tmp_path / "code/colorsys.py").write_text("ONE_THIRD = 0")
    (tmp_path / "code/mine.py").write_text("import colorsys, data")
    script = """
import sys
from graphkit.stage.plugins import import_plugin
from graphkit.trusted import trust
sys.path.insert(0, ".")
trust("code/mine.py:Mine")
mine = import_plugin("code/mine.py:Mine")
print(mine.data.SIZE, round(1 / mine.colorsys.ONE_THIRD))
"""
    assert python(script, tmp_path) == "16 3\n"


@pytest.mark.slow
def test_the_library_leaves_the_import_path_and_the_allocator_alone(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/neighbour.py").write_text("SIZE = 16")
    (tmp_path / "code/unasked.py").touch()
    stage = (ROOT / "examples/blobs.py").read_text()
    late_import = "from neighbour import SIZE; return SIZE"
    (tmp_path / "code/mine.py").write_text(stage.replace("return 512", late_import))
    script = """
import ctypes, importlib.util, os, sys

class Watched(ctypes.CDLL):
    def __getattr__(self, name):
        if name == "mallopt":
            print("mallopt")
        return super().__getattr__(name)

ctypes.CDLL = Watched
os.environ.pop("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", None)
path = list(sys.path)
import graphkit, graphkit.runtime
*_, last = graphkit.train("code/mine.py:Blobs", graphkit.Settings(overrides=["train.steps=1"]))
# TensorFlow itself adds folders of its own.
added = [folder for folder in sys.path if folder not in path and "site-packages" not in folder]
print(last.reason, added, importlib.util.find_spec("unasked"))
print("TF_ONEDNN_USE_SYSTEM_ALLOCATOR" in os.environ)
graphkit.runtime.own_process()
graphkit.runtime.tune_allocator(False)
"""
    assert python(script, tmp_path) == "completed [] None\nFalse\nmallopt\n"
