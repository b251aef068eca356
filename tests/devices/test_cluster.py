"""Training over several processes. Ports open only inside a network namespace made for the test."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from graphkit import Settings
from graphkit.config.cluster import cluster_from_environment
from graphkit.training.workers import Worker
from graphkit.weights.reader import open_weights
from support import cluster_runs, cluster_trial, game, toy
from support.cli import graphkit, logged, sets, stored, train
from support.stages import TINY

# The process namespace ends every task with the test, however the test ends.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child"]

pytestmark = pytest.mark.grappler


@pytest.fixture
def namespaces():
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a network namespace")


@pytest.mark.slow
def test_two_processes_send_little_more_than_the_weights_and_match_one(tmp_path, namespaces):
    rpn = ["--stage", "rpn", "--steps", 25, "--batch-size", 16, *sets(validation__examples=8)]
    toys = ["--stage", toy.CARRIED, "--steps", 6, "--batch-size", 4, "--accumulate", 2]
    runs = {
        "replicated": rpn,
        "shared": [*rpn, "--variables", "shared"],
        "fed": [*toys, *sets(input__on_workers=False)],
        "carried": [*toys, "--input", "queue"],
        "turns": ["--stage", game.GAME, "--steps", 4, "--batch-size", 4, "--accumulate", 2],
        "differing": ["--stage", toy.LINEAR, *sets(fault="differs on workers")],
        "reordered": ["--stage", toy.LINEAR, *sets(fault="other order on workers")],
        "unreadable": [
            "--stage",
            toy.LINEAR,
            "--batch-size",
            12,
            *sets(needs_file=tmp_path / "no"),
        ],
    }
    given = {
        n: [*map(str, [*f, "--towers", 2, "--run-dir", tmp_path / n])] for n, f in runs.items()
    }
    command = [*ISOLATED, sys.executable, "-P", cluster_runs.__file__, json.dumps(given)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-3000:]
    results = json.loads(done.stdout)

    assert "Task 1: " in results["unreadable"]["said"] and "row-9" in results["unreadable"]["said"]
    assert all("Its examples differ" in results[n]["said"] for n in ("differing", "reordered"))
    assert (
        "has 0 of the 1 devices" in results["without GPU"] and "--towers" in results["without GPU"]
    )
    for name in ("replicated", "shared", "fed", "carried", "turns", "differing"):
        assert ("loads its own share" in results[name]["said"]) == (
            name not in ("fed", "differing")
        )
        alone = tmp_path / ("rpn" if name == "shared" or name == "replicated" else f"{name} alone")
        graphkit("train", *runs[name], "--towers", 4, "--run-dir", alone)
        local = stored(alone)
        for key, value in stored(tmp_path / name).items():
            np.testing.assert_allclose(value, local[key], rtol=0, atol=1e-6, err_msg=key)
    weights = sum(v.nbytes for v in open_weights(tmp_path / "rpn").model().values())
    for name in ("replicated", "shared"):
        assert 1.9 * weights < results[name]["bytes_per_step"] <= 2.2 * weights


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "fault", "towers", "arguments"),
    [
        pytest.param(
            toy.CARRIED,
            "freeze",
            2,
            ["--steps", 200, "--batch-size", 6, *sets(devices__timeout_seconds=8)],
            id="carried-frozen",
        ),
        pytest.param(
            "stage2",
            "kill",
            1,
            [
                "--steps",
                30,
                "--batch-size",
                3,
                "--init-from",
                "none",
                *TINY["stage2"],
                "--sync-batch-norm",
            ],
            id="stage2-killed",
        ),
    ],
)
def test_a_cluster_that_loses_a_worker_ends_as_a_local_run(
    tmp_path, namespaces, stage, fault, towers, arguments
):
    arguments = [*arguments, "--log-every", 1, *sets(validation__every=arguments[1] // 2)]
    remote = ["--stage", stage, "--run-dir", tmp_path / "cluster", "--towers", towers, *arguments]
    command = [sys.executable, "-P", cluster_trial.__file__, fault, *remote]
    command += sets(devices__parameter_tasks=3) if fault == "freeze" else []
    done = subprocess.run(
        [*ISOLATED, *map(str, command)], capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "Lost the cluster" in done.stdout and "resumed from" in done.stdout

    train(stage, tmp_path / "local", "--towers", 3 * towers, *arguments)
    local = stored(tmp_path / "local")
    for name, value in stored(tmp_path / "cluster").items():
        np.testing.assert_allclose(value, local[name], rtol=1e-5, atol=1e-5, err_msg=name)
    assert [line["step"] for line in logged(tmp_path / "cluster")] == list(
        range(1, arguments[1] + 1)
    )


@pytest.mark.parametrize(
    "command", [["worker", "--index", 1], ["train", "--stage", toy.LINEAR]], ids=["worker", "train"]
)
def test_no_port_opens_without_consent(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tensorflow.compat.v1.train.Server", None)
    result = graphkit(*command, "--workers", "127.0.0.1:2301,127.0.0.1:2302", status=2)
    assert "--trusted-network" in result.stderr and "run code as you" in result.stderr
    assert "run code" in " ".join(graphkit(command[0], "--help").stdout.split())
    assert not list(tmp_path.iterdir())


def test_a_worker_does_not_load_with_a_plug_in_that_it_has_outlived(tmp_path):
    file = Path(shutil.copy(toy.__file__, tmp_path / "mine.py"))
    values = {"devices.workers": ["a:1", "b:1"]}
    request = Settings(values=values).resolve(f"{file}:Linear").model_dump_json().encode()
    worker = Worker(1)
    assert json.loads(worker._join(request))["data"]["count"] == 16
    np.testing.assert_array_equal(worker._load(np.int64(8))[0], toy.X[10:12])
    np.testing.assert_array_equal(worker._load(np.int64(4))[0], toy.X[6:8])
    os.utime(file, (0, 0))
    assert "mine.py has changed" in json.loads(worker._join(request))["problem"]
    absent = Settings(values=values | {"data.paths": [tmp_path / "no"]}).resolve(toy.LINEAR)
    assert "does not exist" in Worker(1)._join(absent.model_dump_json().encode())


MASTERED = {"master": ["m:1"], "worker": ["a:1", "b:1"], "evaluator": ["e:1"]}


@pytest.mark.parametrize(
    ("cluster", "task", "expected"),
    [
        (MASTERED, {"type": "worker", "index": 0}, (["m:1", "a:1", "b:1"], 1)),
        (MASTERED, {"type": "worker", "index": "1"}, (["m:1", "a:1", "b:1"], 2)),
        (MASTERED | {"board": ["t:1"]}, {"type": "master"}, (["m:1", "a:1", "b:1"], 0)),
        (MASTERED, None, (["m:1", "a:1", "b:1"], None)),
        ({"worker": {"3": "b:1", "0": "a:1"}}, {"type": "worker", "index": 3}, (["a:1", "b:1"], 1)),
        ({}, {"type": "master", "index": 0}, ([], None)),
        (MASTERED, {"type": "evaluator", "index": 0}, "run 'graphkit evaluate' here"),
        (MASTERED, {"type": "worker", "index": 2}, "are master 0, worker 0, worker 1"),
        (MASTERED, {"type": "worker"}, "Name one of them"),
        (MASTERED, {"type": "chief", "index": 0}, "Name one of them"),
        (MASTERED | {"chief": ["c:1"]}, None, "both a chief and a master"),
        ({"leader": ["l:1"], "worker": ["a:1"]}, {"type": "worker", "index": 0}, "job leader"),
        ({}, {"type": "worker", "index": 1}, "lists no cluster"),
        ({"worker": "a:1"}, None, "make it JSON such as"),
    ],
)
def test_tf_config_makes_only_one_task_the_trainer(monkeypatch, cluster, task, expected):
    content = {"cluster": cluster, "task": task, "environment": "cloud"}
    monkeypatch.setenv("TF_CONFIG", json.dumps(content))
    if isinstance(expected, str):
        assert expected in " ".join(graphkit("worker", status=2).stderr.split())
    else:
        assert cluster_from_environment() == expected


def test_tf_config_gives_the_tasks_chief_first(monkeypatch):
    cluster = {"ps": ["p:1"], "worker": ["w0:1", "w1:1"], "chief": ["c:1"]}
    task = {"type": "worker", "index": 1}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
    assert cluster_from_environment() == (["c:1", "w0:1", "w1:1", "p:1"], 2)
    assert "graphkit worker" in graphkit("train", "--stage", toy.LINEAR, status=2).stderr
    monkeypatch.setenv("TF_CONFIG", "{oops")
    assert "TF_CONFIG is '{oops'" in graphkit("worker", status=2).stderr
