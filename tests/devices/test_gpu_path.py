"""What a GPU tower computes, run on CPU devices; and what it leaves to the host."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit import Field, Settings
from graphkit.graph.build import build_graph
from graphkit.graph.staging import Staging
from graphkit.kernels.rules import Rewriters, is_gpu
from graphkit.runs.log import TIMINGS
from graphkit.stage.settings import make_stage
from graphkit.tf_private import is_deterministic
from graphkit.tower.determinism import deterministic_if
from graphkit.tower.rewiring import ancestors
from support import toy
from support.cli import (
    assert_same_run,
    graphkit,
    graphkit_json,
    logged,
    sets,
    stored,
    traced_ops,
    train,
)
from support.gpus import pretend_gpus
from support.norms import NORMS
from support.stages import OVERRIDES, TINY


@pytest.mark.parametrize("mode", ["tf.data", "queue"])
def test_batches_sent_ahead_keep_their_order_and_their_state_through_a_resume(
    tmp_path, monkeypatch, mode
):
    common = ["--batch-size", 2, "--accumulate", 2, "--input", mode]
    train(
        toy.CARRIED,
        tmp_path / "cpu",
        *common,
        "--towers",
        2,
        "--variables",
        "replicated",
        "--steps",
        8,
    )
    pretend_gpus(monkeypatch)
    for steps in (3, 8):
        train(toy.CARRIED, tmp_path / "gpu", *common, "--num-gpus", 2, "--steps", steps)
    assert logged(tmp_path / "gpu")[-1]["found"] == 1
    lines = [[line["mean_square"] for line in logged(tmp_path / run)] for run in ("cpu", "gpu")]
    assert lines[0] == lines[1]
    assert stored(tmp_path / "cpu")["level"] == stored(tmp_path / "gpu")["level"]


def test_an_unreadable_example_sent_ahead_loses_no_step(tmp_path, monkeypatch):
    pretend_gpus(monkeypatch)
    flags = ["--num-gpus", 2, *sets(needs_file=tmp_path / "file")]
    assert "row-9" in train(toy.LINEAR, tmp_path / "broken", *flags, status=2).stderr
    (tmp_path / "file").touch()
    train(toy.LINEAR, tmp_path / "broken", *flags)
    train(toy.LINEAR, tmp_path / "whole", *flags)
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_a_field_travels_in_its_narrow_type(session):
    given = {"image": tf.constant([-3.0, 0.4, 17.6, 300]), "label": tf.constant([7])}
    fields = {"image": Field((), sent_as="uint8"), "label": Field((), "int32")}
    staging = Staging(fields)
    arrived, send = staging.ahead(given, "/cpu:0", "/cpu:1"), staging.first_send()
    crossing = [op for op in ancestors(send, controls=True) if op.device.endswith("CPU:1")]
    assert [op.get_attr("dtypes") for op in crossing if op.type == "Stage"] == [[tf.uint8]]
    session.run(send)
    found = session.run(arrived)
    np.testing.assert_array_equal(found["image"], np.float32([0, 0, 18, 255]), strict=True)
    assert found["label"] == [7]


def test_a_field_that_only_some_runs_need_does_not_fall_behind(tmp_path, monkeypatch):
    pretend_gpus(monkeypatch)
    flags = ["--num-gpus", 1, "--accumulate", 2, "--steps", 3, *sets(fault="unread ids")]
    train(toy.LINEAR, tmp_path, *flags)
    np.testing.assert_array_equal(stored(tmp_path)["ids"], toy.IDS[16:20])


def test_a_picture_may_need_the_step_or_be_an_array(tmp_path):
    train(toy.LINEAR, tmp_path, *sets(fault="noise pictures", summaries__images_every=2))
    (file,) = tmp_path.glob("events.*")
    events = tf.train.summary_iterator(str(file))
    drawn = [(e.step, v.tag) for e in events for v in e.summary.value if v.HasField("image")]
    assert drawn == [(s, f"{name}/image") for s in (2, 4, 5) for name in ("noise", "array")]


def test_renorm_takes_the_moments_once_on_a_gpu_and_gives_the_same(tmp_path, monkeypatch):
    train(NORMS, tmp_path / "cpu")
    pretend_gpus(monkeypatch)
    train(NORMS, tmp_path / "gpu", "--num-gpus", 1)
    for name, value in stored(tmp_path / "cpu").items():
        np.testing.assert_allclose(stored(tmp_path / "gpu")[name], value, atol=1e-5, err_msg=name)
    graph = build_graph(make_stage(Settings(values={"devices.gpus": 1}).resolve(NORMS)))
    norms = [op for op in ancestors(graph.towers[0].scalars["loss"]) if "BatchNorm" in op.type]
    assert sum(op.get_attr("is_training") for op in norms) == 3  # maps, volume and rows


@pytest.mark.parametrize(("every", "drawn"), [(3, 1), (4, 0)])
def test_pictures_are_computed_only_when_due(tmp_path, every, drawn):
    train(toy.LINEAR, tmp_path, "--profile", *sets(summaries__images_every=every, fault="drawing"))
    (trace,) = (tmp_path / "traces").iterdir()  # of step 3
    assert trace.name == "step-3.json" and traced_ops(tmp_path)["Erf"] == drawn


@pytest.mark.grappler
@pytest.mark.slow
def test_deterministic_is_on_while_training_and_orders_a_gpus_sums(tmp_path):
    import graphkit as library

    settings = Settings(values={"devices.deterministic": True})
    seen = {
        is_deterministic()
        for e in library.train(toy.NOISY, settings, tmp_path)
        if hasattr(e, "seconds")
    }
    assert seen == {True} and not is_deterministic()

    def op_kinds(deterministic):
        values = {"devices.gpus": 2, "devices.deterministic": deterministic}
        config = Settings(overrides=OVERRIDES["crf-finetune"], values=values).resolve(
            "crf-finetune"
        )
        ops = ancestors(build_graph(make_stage(config)).update.train, controls=True)
        rewriters = Rewriters(partial(is_gpu, by_default=True))
        with deterministic_if(deterministic):  # sums are ordered in the copy that a session runs
            nodes = [node for op in ops for node in rewriters.of(op.device).nodes_of(op)]
        return {"long sum" if n.op == "AddN" and n.attr["N"].i > 2 else n.op for n in nodes}

    unrepeatable = {"long sum", "SparseTensorDenseMatMul", "NcclAllReduce"}
    assert unrepeatable <= op_kinds(False) and not unrepeatable & op_kinds(True)


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["stage2", "crf-finetune", "rpn", "odometry"])
def test_a_gpus_tower_makes_the_cpus_update(tmp_path, monkeypatch, stage):
    monkeypatch.setattr("graphkit.graph.staging._narrowed", lambda tensor, dtype: tensor)
    flags = [*TINY[stage], "--steps", 1, "--init-from", "none", *sets(optimizer__name="sgd")]
    flags += sets(optimizer__learning_rate=1e-3)
    train(stage, tmp_path / "cpu", *flags)
    pretend_gpus(monkeypatch)
    train(stage, tmp_path / "gpu", *flags, "--num-gpus", 1, "--deterministic")
    # In inference, rounding can move a sample across the sampler's border, round after round.
    for split, tolerance in (("train", 1e-3), ("val", 1e-2)):
        ours, theirs = (logged(tmp_path / run, split)[0] for run in ("gpu", "cpu"))
        for key in ours.keys() - set(TIMINGS):
            if isinstance(theirs[key], float):
                assert ours[key] == pytest.approx(theirs[key], rel=tolerance, abs=1e-5), key
    found = stored(tmp_path / "gpu")
    for name, value in stored(tmp_path / "cpu").items():
        np.testing.assert_allclose(found[name], value, atol=2e-5, rtol=1e-4, err_msg=name)


@pytest.mark.slow
@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow lists no GPU kernels")
def test_the_published_stage2_keeps_to_its_budget_of_copies(tmp_path, shared):
    file = tmp_path / "step.meta"
    flags = ["--stage", "stage2", "--preset", "nyu", "--num-gpus", 2, "--meta-graph", file]
    graphkit("inspect-graph", *flags)
    tool = [sys.executable, shared / "tools/gpu-plan/gpu_plan.py", file, "2"]
    plan = json.loads(subprocess.run(tool, capture_output=True, check=True).stdout)
    assert 2 * 7.37 < plan["to_host"]["mb"] + plan["to_gpu"]["mb"] <= 2 * 20  # 7.37: the frames
    assert plan["to_host"]["copies"] <= 50 and 0 < plan["layout_transposes_mb"] <= 5000


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow lists no GPU kernels")
@pytest.mark.parametrize(("dtype", "size"), [("int32", 2 * 4 * 4 * 5000), ("int64", None)])
def test_the_check_reports_work_that_a_gpu_leaves_to_the_host(dtype, size):
    flags = ["--num-gpus", 1, "--check", *sets(fault=f"{dtype} sums")]
    findings = graphkit_json("inspect-graph", "--stage", toy.LINEAR, *flags)["findings"]
    on_host = [
        (f["message"].split()[0], f["bytes"]) for f in findings if f["kind"] == "runs_on_host"
    ]
    assert on_host == ([("Neg", size)] if size else [])
