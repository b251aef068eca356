"""What every command owes its user: quick refusals, plain text, a usable report."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

from graphkit import __version__
from support import toy
from support.cli import graphkit, graphkit_json, sets, train

STORED = Path(__file__).parents[1] / "fixtures/format-1"
WATCHED = """
import atexit, sys
atexit.register(lambda: print("tensorflow" in sys.modules))
from graphkit.cli.main import main
main(prog_name="graphkit")
"""


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--help", 0, "export-ckpt"),
        ("--version", 0, __version__),
        ("stages", 0, "kitti-lidar"),
        ("train --stage stage3", 2, "Did you mean 'stage"),
        ("train --stage stage2 --set train.step=3", 2, "Did you mean 'train.steps'"),
        ("train --stage stage2 --towers 2 --batch-size 3", 2, "does not divide"),
        ("train --stage stage2 --size 100x128", 2, "16"),
        ("train --stage stage2 --data nowhere", 2, "nowhere does not exist"),
        ("train --stage stage2 --config nowhere.yaml", 2, "nowhere.yaml does not exist"),
        ("train --stage rpn --size 64x64", 2, "has no image size"),
        ("train --stage stage2 --size 64000x64000", 2, "over the limit of 67,108,864 pixels"),
        ("train --stage stage2 --batch-size 100000000", 2, "give at most 1,048,576"),
        ("train --stage stage2 --batch-size 100000", 2, "at most 9,709 per tower"),
        ("train --stage stage2 --towers 100000", 2, "give at most 128"),
        ("train --stage stage2 --set model.stereo.planes=64000", 2, "give at most 1,024"),
        (f"train --stage {toy.LINEAR} --accumulate 100000", 2, "give at most 16,384"),
        ("inspect-graph --stage deeplab --num-gpus 100000", 2, "give at most 128"),
        (f"evaluate {STORED}/run --size 64000x64000", 2, "over the limit"),
        (f"predict {STORED}/run x --output y --iterations 9999", 2, "<=100"),
        (f"predict {STORED}/exports/weights.npz x --output y --size 2x9000", 2, "at most 8,192"),
        (f"export-ckpt {STORED}/exports/weights.h5 --output a.pb --size 2x9000", 2, "most 8,192"),
    ],
)
@pytest.mark.slow
def test_help_and_mistakes_do_not_load_tensorflow(tmp_path, arguments, status, message):
    command = [sys.executable, "-c", WATCHED, *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status
    assert message in (done.stderr if status else done.stdout) and "Traceback" not in done.stderr
    assert done.stdout.splitlines()[-1] == "False"
    assert not list(tmp_path.iterdir())


def test_missing_gpus_are_refused_not_replaced(tmp_path):
    result = train(toy.LINEAR, tmp_path / "run", "--num-gpus", 64, "--batch-size", 64, status=2)
    assert "Use --towers 64" in result.stderr and not (tmp_path / "run").exists()


def test_stages_lists_presets_and_what_each_starts_from():
    listed = {stage["name"]: stage for stage in graphkit_json("stages")}
    assert listed["stage2"]["starts_from"] == "stage1"
    assert {"small", "nyu", "kitti", "scannet", "uncalibrated"} <= set(listed["stage2"]["presets"])
    assert len(listed) >= 6


def test_the_shell_completes_stage_names():
    words = {"COMP_WORDS": "graphkit train --stage st", "COMP_CWORD": "3"}
    environment = {**os.environ, **words, "_GRAPHKIT_COMPLETE": "bash_complete"}
    done = subprocess.run(
        [sys.executable, "-m", "graphkit"], env=environment, capture_output=True, text=True
    )
    assert done.stdout.split() == ["plain,stage1", "plain,stage2"]


def test_names_stay_text_in_the_terminal_and_the_report(tmp_path):
    hostile = "<script>[red]\x1b[2J:smile:"
    (tmp_path / "named.py").write_text(
        f"from support.toy import *\nclass Named(Linear):\n    def training_data(self):\n"
        f"        rows = Rows(self.config)\n        rows.description = {hostile!r}\n"
        f"        return graphkit.Splits(rows, rows)\n"
    )
    run = tmp_path / "it's $HOME"
    result = train(f"{tmp_path}/named.py:Named", run, *sets(validation__every=2))
    assert "<script>[red]\\x1b[2J:smile:" in result.stderr and "\x1b" not in result.output
    assert "s $HOME'" in result.stdout.partition("graphkit evaluate")[2]
    page = (run / "report.html").read_text()
    assert "&lt;script&gt;[red]" in page and "<script>[red]" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)


@pytest.mark.slow
def test_a_terminal_gets_the_live_display(tmp_path):
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "graphkit", "train", "--stage", toy.LINEAR, "--profile"]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        shown = b""
        with os.fdopen(reader, "rb", buffering=0) as screen, pytest.raises(OSError):
            while True:  # until the terminal closes
                shown += screen.read(4096)
        results = process.stdout.read().decode()
    for part in ("\x1b[?25l", "step 5/5", "samples/s", "input wait", "left", "costliest scopes"):
        assert part in shown.decode()
    assert "Linear finished at step 5" in results and "\x1b" not in results
    trace = json.loads((tmp_path / "runs/Linear/traces/step-3.json").read_text())
    assert any("tower_0" in event.get("args", {}).get("name", "") for event in trace["traceEvents"])


def test_the_earlier_stage_trains_first_and_hands_over_its_weights(tmp_path):
    (tmp_path / "second.py").write_text(
        f"from support.toy import *\nclass Later(ToyConfig):\n    starts_from = {toy.LINEAR!r}\n"
        "    extra: int = 0\nclass Second(Noisy):\n    config_class = Later\n"
    )
    stage, run = f"{tmp_path}/second.py:Second", tmp_path / "run"
    options = [*sets(extra=1, stages__Linear__train__steps=3), "--steps", 1]
    result = train(stage, run, *options)
    assert (
        "Linear finished at step 3" in result.stdout
        and "Second finished at step 1" in result.stdout
    )
    assert f"2 variables from {run}/Linear/checkpoints/model.ckpt-3" in result.stderr
    assert "Linear is trained first, for 3 steps" in result.stderr
    assert "Warning" not in result.stderr  # although the earlier stage has under half the model
    train(stage, tmp_path / "alone", *options, "--init-from", "none")
    assert not (tmp_path / "alone/Linear").exists()


def test_check_data_finds_non_finite_examples_of_any_stage():
    assert graphkit_json("check-data", "--stage", toy.LINEAR)["ok"]
    report = graphkit_json("check-data", "--stage", toy.LINEAR, *sets(poisoned="[3]"), status=2)
    assert report["problems"] == ["row-3: 'x' holds NaN or infinity."]


def test_evaluate_and_predict_name_what_is_missing(tmp_path, trained_run, blobs):
    assert str(tmp_path) in graphkit("evaluate", tmp_path, status=2).stderr
    run = trained_run(blobs)
    assert "gone does not exist" in graphkit("evaluate", run, "--data", "gone", status=2).stderr
    result = graphkit("predict", run, tmp_path, "--output", tmp_path / "out", status=2)
    assert "defines no predict()" in result.stderr


@pytest.mark.parametrize(
    ("module", "command", "package"),
    [
        ("pygraphviz", ["inspect-graph", "--html", "page.html"], "pygraphviz"),
        ("ai_edge_litert", ["export-ckpt", "--output", "model.tflite"], "ai-edge-litert"),
    ],
)
def test_a_missing_extra_is_refused_with_its_command(
    tmp_path, monkeypatch, module, command, package
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install {package}" in graphkit(*command, "rooms", status=2).stderr
    assert list(tmp_path.iterdir()) == []
