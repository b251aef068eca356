"""`--variables replicated`, on logical CPU devices."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit import Settings
from graphkit.data.state import StateStore
from graphkit.devices import all_reduce as reducing, packing
from graphkit.graph.build import build_graph
from graphkit.graph.runner import Runner
from graphkit.stage.settings import make_stage
from graphkit.tower.rewiring import ancestors
from support import toy
from support.cli import assert_same_run, logged, sets, stored, train

REPLICATED = ["--variables", "replicated"]
RICH = {
    "optimizer.name": "adam",
    "optimizer.clip_norm": 2,
    "optimizer.average_decay": 0.9,
    "shuffle": True,
}


def stage_with(name, **values):
    return make_stage(Settings(values=values).resolve(name))


@pytest.mark.parametrize("accumulate", [1, 2])
def test_replicas_keep_the_same_bits_through_skipped_steps(accumulate):
    devices = {"devices.towers": 3, "devices.variables": "replicated"}
    batch = {"train.batch_size": 6, "train.accumulate": accumulate, "poisoned": [5]}
    stage = stage_with(toy.NOISY, **RICH, **devices, **batch)
    graph = build_graph(stage)
    names = list(graph.replicas[0])
    assert {"w", "w/Adam_1", "norm/moving_mean", "optimizer/head/beta1_power"} < set(names)
    assert [copies["w"].device[-5:] for copies in graph.replicas] == ["CPU:1", "CPU:2"]
    every = [{name: graph.variables[name] for name in names}, *graph.replicas]
    with Runner(graph, stage, stage.training_data().train, StateStore({})) as runner:
        runner.initialize()
        before, skipped = None, 0
        for _ in range(100):
            step = runner.advance()
            first, *others = (
                {name: value.tobytes() for name, value in copy.items()}
                for copy in runner._session.run(every)
            )
            assert others == [first, first]
            assert before is None or (first == before) == bool(step.skipped)
            before, skipped = first, skipped + bool(step.skipped)
    assert skipped == 25 * accumulate  # once in each pass over the 24 examples


def test_a_run_resumes_under_the_other_policy_as_if_undisturbed(tmp_path):
    common = ["--towers", 4, "--batch-size", 8, *sets(**RICH)]
    train(toy.NOISY, tmp_path / "shared", *common, "--steps", 9)
    for steps, policy in ((3, "replicated"), (6, "shared"), (9, "replicated")):
        said = train(
            toy.NOISY, tmp_path / "mixed", *common, "--steps", steps, "--variables", policy
        )
        assert f"{policy} variables" in said.stderr
    mixed, shared = stored(tmp_path / "mixed"), stored(tmp_path / "shared")
    assert {n: v.tobytes() for n, v in mixed.items()} == {n: v.tobytes() for n, v in shared.items()}


@pytest.mark.slow
@pytest.mark.grappler
def test_a_killed_run_resumes_bit_for_bit(tmp_path):
    flags = ["--towers", 3, "--batch-size", 6, "--accumulate", 2, *REPLICATED, *sets(**RICH)]
    flags += ["--steps", 1500, "--save-every", 40]
    command = [sys.executable, "-m", "graphkit", "train", "--stage", toy.NOISY, *map(str, flags)]
    with subprocess.Popen([*command, "--run-dir", tmp_path / "killed"]) as child:
        while child.poll() is None and not list(tmp_path.glob("killed/checkpoints/*-80.json")):
            time.sleep(0.005)
        child.kill()
    assert child.returncode == -signal.SIGKILL
    assert "resumed from" in train(toy.NOISY, tmp_path / "killed", *flags).stderr
    train(toy.NOISY, tmp_path / "whole", *flags)
    assert_same_run(tmp_path / "killed", tmp_path / "whole")


def test_a_tower_reads_its_own_copies_however_it_finds_the_variables(tmp_path):
    flags = ["--towers", 2, *sets(fault="by collection")]
    for policy in ("shared", "replicated"):
        train(toy.LINEAR, tmp_path / policy, *flags, "--variables", policy)
    assert_same_run(tmp_path / "shared", tmp_path / "replicated")
    assert all(line["decay"] > 0 for line in logged(tmp_path / "shared"))

    graph = build_graph(stage_with(toy.LINEAR, fault="by collection", **{"devices.gpus": 2}))
    used = ancestors(graph.towers[1].scalars["loss"])
    assert {op.name for op in used if op.type == "VarHandleOp"} == {
        "replica_1/w",
        "replica_1/head/table",
    }
    assert not [op.name for op in used if op.device.endswith("GPU:0")]


@pytest.mark.parametrize("habit", ["constraint", "lookup in a branch", "counting in place"])
def test_a_plug_ins_habits_give_the_same_under_either_policy(tmp_path, habit):
    for policy in ("shared", "replicated"):
        train(
            toy.LINEAR, tmp_path / policy, "--towers", 2, "--variables", policy, *sets(fault=habit)
        )
    assert_same_run(tmp_path / "shared", tmp_path / "replicated")


def test_gpus_accumulate_alone_and_then_meet_in_one_nccl_sum():
    graph = build_graph(stage_with(toy.NOISY, **{"devices.gpus": 4, "train.accumulate": 3}))

    def sums(fetch):
        return [op for op in ancestors(fetch, controls=True) if op.type == "NcclAllReduce"]

    assert sums(graph.update.accumulate) == []
    found = sums(graph.update.train)
    assert sorted(op.device for op in found) == [f"/device:GPU:{n}" for n in range(4)]
    assert len({op.get_attr("shared_name") for op in found}) == 1
    buffers = {op.inputs[0].op for op in found}
    for op in found:  # or one could wait in NCCL for a tower that has failed
        assert {*op.control_inputs, op.inputs[0].op} == buffers
        assert op.get_attr("num_devices") == 4


@pytest.mark.parametrize("seed", range(12))
def test_packed_sums_are_right_for_any_layout_of_towers(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    machines, each, nccl = rng.integers(1, 4), rng.integers(1, 4), seed % 2
    monkeypatch.setattr(packing, "_BUFFER_BYTES", 40)
    monkeypatch.setattr(reducing, "_nccl_sum", lambda parts, _: [tf.add_n(parts)] * len(parts))
    shapes = [tuple(rng.integers(0, 4, rng.integers(3))) for _ in range(6)]
    like = {str(n): np.zeros(s, rng.choice(["f4", "f8"])) for n, s in enumerate(shapes)}
    towers = [
        {
            n: rng.integers(-99, 99, x.shape).astype(x.dtype)
            for n, x in like.items()
            if rng.integers(5)
        }
        for _ in range(machines * each)
    ]
    with tf.Graph().as_default(), tf.Session() as session:
        layout = packing.Packing({name: tf.Variable(x) for name, x in like.items()})
        packed = [layout.pack({n: tf.constant(x) for n, x in own.items()}) for own in towers]
        devices = [["/cpu:0"] * each] * machines
        sums = [reducing.all_reduce(b, devices, nccl) for b in zip(*packed, strict=True)]
        found = session.run([layout.unpack(buffers) for buffers in zip(*sums, strict=True)])
    assert len(found) == len(towers)
    for name, zeros in like.items():
        for own in found:
            expected = sum(tower.get(name, zeros) for tower in towers)
            np.testing.assert_array_equal(own[name], expected, strict=True)
