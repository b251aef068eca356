"""`status` and `compare`."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import graphkit as library
from support import toy
from support.cli import contents, graphkit, graphkit_json, logged, sets, train

RELEASED = Path(__file__).parents[1] / "fixtures/format-1/run"


def status(run):
    (found,) = graphkit_json("status", run)
    return found


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
def test_a_live_run_then_killed_then_resumed_by_the_command_shown(tmp_path):
    run = tmp_path / "my run's"
    command = [sys.executable, "-m", "graphkit", "train", "--stage", toy.LINEAR, "--run-dir", run]
    command += ["--steps", "10000000", "--save-every", "50", *sets(input__processes=True)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: (run / "report.html").exists() and status(run)["checkpoint"])
            live = status(run)
            wait_for(lambda: status(run)["step"] > live["step"])
        finally:
            process.kill()
    assert (live["state"], live["resume"], live["steps"]) == ("running", None, 10_000_000)
    assert live["seconds_left"] == pytest.approx((1e7 - live["step"]) * live["seconds_per_step"])
    wait_for(lambda: status(run)["state"] != "running")  # its loaders follow within a second
    dead = status(run)
    assert (dead["state"], dead["step"]) == ("killed", logged(run)[-1]["step"])
    assert str(process.pid) in dead["detail"] and 0 <= dead["step"] - dead["checkpoint_step"] <= 50
    graphkit(*shlex.split(dead["resume"])[1:], "--steps", dead["step"] + 2)
    assert status(run)["state"] == "finished"
    assert [line["step"] for line in logged(run)] == list(range(1, dead["step"] + 3))


def test_each_state_of_a_run(tmp_path):
    settings, seen = library.Settings(overrides=["validation.every=1"]), []
    for event in library.train(toy.LINEAR, settings, tmp_path):
        if isinstance(event, library.Started | library.Stepped):
            seen.append(tuple(status(tmp_path)[key] for key in ("state", "detail", "step")))
            if event.step == 2:
                break
    assert seen == [("running", "starting", 0), ("running", "", 1), ("running", "", 2)]
    assert [status(tmp_path)[key] for key in ("state", "checkpoint_step")] == ["stopped", 2]
    graphkit("train", "--run-dir", tmp_path)
    done, scores = status(tmp_path), {ln["step"]: ln["loss"] for ln in logged(tmp_path, "val")}
    assert (done["state"], done["seconds_left"], done["last"]["value"]) == (
        "finished",
        0,
        scores[5],
    )
    best = min(scores, key=scores.get)
    assert [done["best"][key] for key in ("metric", "step", "value")] == [
        "loss",
        best,
        scores[best],
    ]
    assert done["last"]["spread"]["count"] == toy.COUNT
    graphkit(*shlex.split(done["resume"])[1:])
    assert status(tmp_path)["step"] == 10


def test_a_failed_run_says_why(tmp_path):
    train(toy.LINEAR, tmp_path, *sets(poisoned=[4], train__max_nonfinite=1), status=1)
    failed = status(tmp_path)
    assert (failed["state"], failed["step"], failed["checkpoint_step"]) == ("failed", 2, 2)
    assert "NaN" in failed["detail"] and "Failed" in (tmp_path / "report.html").read_text()


def test_logs_have_the_time_of_day_and_of_validation(tmp_path):
    start = time.time()
    train(toy.LINEAR, tmp_path)
    (validation,) = logged(tmp_path, "val")
    times = [start, *(line["wall_time"] for line in logged(tmp_path)), validation["wall_time"]]
    assert times == sorted(times) and times[-1] <= time.time()
    assert 0 < validation["validation_seconds"] <= times[-1] - times[-2] + 0.01


def test_runs_of_the_release(tmp_path):
    for name in ("finished", "killed", "stopped"):
        shutil.copytree(RELEASED, tmp_path / name)
        (tmp_path / name / ".lock").write_text("process 1 on elsewhere\n")
    for config in (tmp_path / "killed/config.yaml", tmp_path / "stopped/config.yaml"):
        config.write_text(config.read_text().replace("  steps: 2\n", "  steps: 9\n"))
    with (tmp_path / "killed/metrics.jsonl").open("a") as log:
        log.write('{"step": 3, "split": "train", "loss": 1}\n{"step": 4, "spl')
    before = contents(tmp_path)
    runs = graphkit_json("status", tmp_path)
    assert contents(tmp_path) == before
    assert [run["state"] for run in runs] == [Path(run["run"]).name for run in runs]
    assert [(run["step"], run["checkpoint_step"]) for run in runs] == [(2, 2), (3, 2), (2, 2)]
    (then,) = logged(RELEASED, "val")
    assert (runs[0]["best"]["metric"], runs[0]["best"]["value"]) == ("se3_loss", then["se3_loss"])


def test_a_folder_of_runs_has_a_row_each_and_names_stay_text(tmp_path):
    names = ["[bold]=1+1", "group/\x1b[2Jb"]
    for name in names:
        shutil.copytree(RELEASED, tmp_path / name)
    (tmp_path / "notes").mkdir()
    for command in ("status", "compare"):
        printed = graphkit(command, tmp_path).stdout
        assert names[0] in printed and "group/\\x1b[2Jb" in printed and "\x1b" not in printed
    assert len(graphkit("status", tmp_path).stdout.splitlines()) == 3
    assert "holds no run" in graphkit("status", tmp_path / "notes", status=2).stderr
    assert "does not exist" in graphkit("status", tmp_path / "absent", status=2).stderr
    assert "only run" in graphkit("compare", tmp_path / names[0], status=2).stderr


def test_compare_tells_other_data_from_the_same_data_elsewhere(tmp_path):
    for name, offset in (("a", 0), ("b", 0), ("c", 3)):
        (data := tmp_path / f"data-{name}").mkdir()
        (data / "offset.txt").write_text(str(offset))
        train(toy.SHIFTED, tmp_path / name, "--val-data", data, "--steps", 1)
    same = graphkit_json("compare", tmp_path / "a", tmp_path / "b")
    assert (same["same_data"], same["warnings"], list(same["settings"])) == (
        True,
        [],
        ["data.val_paths"],
    )
    assert same["last"][0]["loss"] == logged(tmp_path / "a", "val")[0]["loss"]
    assert graphkit_json("compare", tmp_path)["same_data"] is False
    assert f"{tmp_path / 'b'} against {tmp_path / 'c'}" in graphkit("compare", tmp_path).stderr


def test_a_score_from_before_a_change_of_data_is_not_taken_for_one_after_it(tmp_path):
    for name, examples in (("a", 4), ("b", 12)):
        train(toy.LINEAR, tmp_path / name, "--steps", 1, *sets(validation__examples=examples))
    later = library.Settings(overrides=["train.steps=9", "validation.examples=12"])
    for name, fork in (("a", None), ("fork", tmp_path / "a")):
        events = library.train(None, later, tmp_path / name, fork=fork)
        next(event for event in events if isinstance(event, library.Stepped))
        events.close()
        assert graphkit_json("compare", tmp_path / name, tmp_path / "b")["same_data"] is False


def test_settings_count_from_the_first_step_under_them_saved_or_not(tmp_path):
    for name in "ab":
        train(toy.LINEAR, tmp_path / name, "--steps", 1)
    config = tmp_path / "a/config.yaml"
    config.write_text(config.read_text().replace("rate: 0.05", "rate: 0.001"))
    assert graphkit_json("compare", tmp_path)["settings"] == {}
    events = library.train(None, library.Settings(overrides=["train.steps=9"]), tmp_path / "a")
    next(event for event in events if isinstance(event, library.Stepped))
    live, compared = status(tmp_path / "a"), graphkit_json("compare", tmp_path)
    events.close()
    change = {"step": 1, "key": "optimizer.learning_rate", "before": 0.05, "after": 0.001}
    assert live["checkpoint_step"] == 1 and change in live["changes"]
    assert compared["settings"]["optimizer.learning_rate"] == [0.001, 0.05]
    assert status(tmp_path / "a")["changes"] == live["changes"]


def test_compare_passes_over_what_is_no_figure_in_a_log(tmp_path):
    for name in "ab":
        train(toy.LINEAR, tmp_path / name, "--steps", 1)
    log = tmp_path / "a/metrics.jsonl"
    log.write_text(log.read_text().replace('"split"', '"note": {"by": "hand"}, "split"') + '{"ste')
    first, second = graphkit_json("compare", tmp_path, "--html", tmp_path / "both.html")["last"]
    assert first == second and first["loss"] == logged(tmp_path / "b", "val")[0]["loss"]


def test_neither_loads_tensorflow_or_a_plug_in(tmp_path):
    for name in "ab":
        train(toy.LINEAR, tmp_path / name, "--steps", 1)
    script = f"""
import json, sys
from graphkit.cli.main import main
for command in ("status", "compare"):
    main([command, {str(tmp_path)!r}], standalone_mode=False)
print(json.dumps(sorted({{"tensorflow", "matplotlib", "scipy", "jinja2"}} & set(sys.modules))))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert json.loads(printed.splitlines()[-1]) == []
