"""`doctor` and `--batch-size auto`."""

import os

import psutil
import pytest

from graphkit import Settings
from graphkit.training import batch_search
from graphkit.trials import doctor
from graphkit.trials.memory import free_memory
from graphkit.trials.trial import Trial, run_trial
from support import toy
from support.cli import graphkit, graphkit_json, logged, sets, train


def broken_tensorflow(folder, monkeypatch, source):
    """For child processes only: this one has imported the real thing."""
    (folder / "tensorflow.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(folder))


@pytest.mark.parametrize(
    ("source", "outcome", "said"),
    [
        ("import os, signal; os.kill(os.getpid(), signal.SIGILL)", "crashed", "need AVX"),
        ("raise ImportError('libfoo.so is missing')", "failed", "libfoo.so is missing"),
    ],
)
def test_a_tensorflow_that_cannot_load_is_diagnosed(tmp_path, monkeypatch, source, outcome, said):
    broken_tensorflow(tmp_path, monkeypatch, source)
    found = graphkit_json("doctor", status=1)
    (problem,) = found["problems"]
    assert (found["ok"], found["gpus"], found["step"]["outcome"]) == (False, None, outcome)
    assert "loading TensorFlow" in problem and said in problem
    assert said in graphkit("doctor", status=1).stderr


def test_a_failed_copy_to_a_full_gpu_counts_as_out_of_memory(tmp_path, monkeypatch):
    broken_tensorflow(tmp_path, monkeypatch, "raise OSError('Dst tensor is not initialized.')")
    assert run_trial(Settings().resolve("rpn"), budget=2**30).outcome == "out of memory"


def test_a_trial_is_ended_at_its_limits(tmp_path, monkeypatch):
    config = Settings().resolve("rpn")
    broken_tensorflow(tmp_path, monkeypatch, "import time; kept = b'x' * 2**28; time.sleep(600)")
    assert run_trial(config, budget=2**27).outcome == "out of memory"
    assert run_trial(config, budget=2**30, seconds=0.5).outcome == "too slow"


@pytest.mark.slow
def test_a_sound_machine_takes_a_real_step():
    found = graphkit_json("doctor", "--stage", "rpn")
    assert found["ok"] and found["step"]["loss"] > 0 and found["extras"]["onnx"] == []
    assert found["cpu"]["cores"] == len(os.sched_getaffinity(0))
    assert bool(found["gpus"]) != bool(found["no_gpu_cause"])


@pytest.mark.slow
def test_a_crash_in_a_step_is_retried_until_a_setting_avoids_it(monkeypatch):
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    found = doctor.diagnose(Settings(overrides=["fault=wide vectors"]).resolve(toy.GREEDY))
    (problem,) = found.problems
    assert "taking a step" in problem and "SIGABRT" in problem
    assert "works with ONEDNN_MAX_CPU_ISA=AVX2" in problem


@pytest.mark.slow
def test_auto_halves_a_batch_that_really_does_not_fit(tmp_path):
    """An example takes 0.5 GB, and the process about 0.8 GB without any."""
    flags = ["--steps", 1, "--batch-size", "auto", *sets(devices__memory_gb=2.4)]
    said = train(toy.GREEDY, tmp_path, *flags).stderr
    assert "a batch of 2 fits" in said and "2 micro-batches = 4 per update" in said
    expected, *_ = toy.numpy_gradients(toy.W0, toy.np.zeros(5), 0, 4)
    assert logged(tmp_path)[0]["loss"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("total", "towers", "most", "found"),
    [
        (24, 1, 99, 24),
        (24, 1, 11, 8),
        (24, 2, 5, 4),
        (24, 4, 11, 8),
        (7, 1, 6, 1),
        (24, 4, 3, None),
    ],
)
def test_the_largest_divisor_that_fits_is_chosen(tmp_path, monkeypatch, total, towers, most, found):
    def trial(config, budget):
        return Trial("ok" if config.batch_size <= most else "out of memory", "", "", None, 0, {})

    monkeypatch.setattr(batch_search, "run_trial", trial)
    flags = ["train", "--stage", toy.LINEAR, "--run-dir", tmp_path, "--towers", towers, "--dry-run"]
    flags += ["--batch-size", "auto", *sets(train__batch_size=total)]
    if found is None:
        assert "Not even a batch of 4" in graphkit(*flags, status=1).stderr
    else:
        planned = graphkit_json(*flags)["config"]["train"]
        assert (planned["batch_size"], planned["accumulate"]) == (found, total // found)


def test_a_batch_that_the_stage_refuses_is_not_tried(tmp_path, monkeypatch):
    too_large = Trial("out of memory", "", "", None, 0, {})
    monkeypatch.setattr(batch_search, "run_trial", lambda *_: too_large)
    said = train("rpn", tmp_path, "--batch-size", "auto", status=1).stderr
    assert "Not even a batch of 2" in said


def test_the_tightest_control_group_limits_the_memory(tmp_path):
    (tmp_path / "own").write_text("0::/job/step\n")
    for group, limit in (("job", "5000"), ("job/step", "max")):
        (tmp_path / group).mkdir()
        (tmp_path / group / "memory.max").write_text(limit)
        (tmp_path / group / "memory.stat").write_text("anon 1200\nfile 3000\n")
    assert free_memory(tmp_path, tmp_path / "own") == 3800
    assert 3800 < free_memory(tmp_path, tmp_path / "absent") <= psutil.virtual_memory().total
