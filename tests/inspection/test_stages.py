import os

import pytest
import tensorflow.compat.v1 as tf

from graphkit.inspection import stages
from graphkit.stage.names import BUILT_IN
from support import toy
from support.cli import graphkit, graphkit_json, sets
from support.faulty import FAULTY
from support.stages import TINY

CPU, OTHER_CPU = "/device:CPU:0", "/device:CPU:1"
#: For `FAULTY`: its kernel, and the three fields of a tower's four examples.
KERNEL_BYTES, SHARE_BYTES = 15 * 4, 4 * (3 + 5) * 4
needs_cuda_build = pytest.mark.skipif(
    not tf.test.is_built_with_cuda(), reason="this TensorFlow lists no GPU kernels"
)


def inspect(stage, *arguments, status=0):
    return graphkit_json("inspect-graph", "--stage", stage, *arguments, status=status)


def check(fault, *arguments, status):
    return inspect(FAULTY, "--check", *sets(fault=fault), *arguments, status=status)


def test_a_stage_is_described_without_its_gpus(blobs):
    arguments = ["--num-gpus", 2, "--accumulate", 3, *sets(optimizer__average_decay=0.9)]
    report = inspect(blobs, *arguments)
    variables = {v["name"]: (v["role"], v["group"], v["device"]) for v in report["variables"]}
    assert variables["conv/weights"] == ("weight", "all", "/device:GPU:0")
    assert variables["replica_1/conv/weights/Adam"] == ("replica", None, "/device:GPU:1")
    others = ["Adam", "ExponentialMovingAverage", "Accumulator"]
    assert [variables[f"conv/weights/{n}"][0] for n in others] == ["slot", "average", "accumulator"]
    assert report["parameters"] == 9 * 8 + 8 + 512 * 2 + 2
    # The image needs no gradient, so the convolution has one product fewer than the dense layer.
    assert report["flops"] == 2 * (2 * 64 * 8 * 9 + 3 * 512 * 2) * 16 * 2 * 3
    assert sum(report["devices"].values()) == report["nodes"]
    assert {"/device:GPU:0", "/device:GPU:1"} < report["devices"].keys()
    image = report["inputs"][0]
    assert (image["shape"], image["per_tower"]) == ([32, 16, 16, 1], [16, 16, 16, 1])
    assert report["losses"] == ["squared_error"]
    # The convolution's output and its gradient, at least.
    assert report["memory_estimate"]["/device:GPU:1"]["activations"] >= 2 * 16 * 512 * 4
    shown = graphkit("inspect-graph", "--stage", blobs, *arguments).stdout
    assert "16 per tower x 2 towers x 3 micro-batches" in shown
    assert "memory (estimate)" in shown


def test_the_memory_estimate_counts_two_batches_for_each_loader_on_the_host():
    few, many = (
        inspect(FAULTY, "--towers", 2, *sets(input__workers=count))["memory_estimate"]
        for count in (1, 4)
    )
    batch_bytes = 8 * (3 + 5 + 5) * 4
    assert many[CPU]["activations"] - few[CPU]["activations"] == 3 * 2 * batch_bytes
    assert many[OTHER_CPU] == few[OTHER_CPU]


@pytest.mark.parametrize("accumulate", [1, 3])
def test_bytes_between_devices_are_weights_examples_and_gradients(accumulate):
    report = inspect(FAULTY, "--towers", 2, "--accumulate", accumulate)
    assert {(t["source"], t["target"]): t["bytes"] for t in report["transfers"]} == {
        (CPU, OTHER_CPU): accumulate * (KERNEL_BYTES + SHARE_BYTES),
        (OTHER_CPU, CPU): accumulate * (KERNEL_BYTES + 2 * 4),  # with the loss and its term
    }
    assert report["network_bytes"] == 0


@pytest.mark.parametrize("variables", ["shared", "replicated"])
@pytest.mark.parametrize(("machines", "on_workers"), [(2, True), (4, True), (2, False)])
def test_the_network_carries_the_weights_once_each_way_as_the_estimate_says(
    monkeypatch, blobs, variables, machines, on_workers
):
    monkeypatch.delattr(tf.train, "Server")
    monkeypatch.delattr(tf, "Session")
    workers = ",".join(f"127.0.0.1:{2222 + task}" for task in range(machines))
    arguments = ["--num-gpus", 2, "--workers", workers, "--variables", variables]
    report = inspect(blobs, *arguments, *sets(channels=64, input__on_workers=on_workers))
    weights, examples = 4 * report["parameters"], 0 if on_workers else 2 * 16 * (256 + 2) * 4
    expected = 2 * (machines - 1) * weights + examples
    assert report["network_bytes"] == pytest.approx(expected, rel=0.01)

    crossing = [t for t in report["transfers"] if t["network"]]
    ends = ["source"] if variables == "replicated" else ["source", "target"]  # those take turns
    first = sum(t["bytes"] for t in crossing for end in ends if "task:0" in t[end])
    rows = {row["gpus"]: row for row in report["scaling_estimate"]["rows"]}
    assert rows[2 * machines]["network_bytes"] == pytest.approx(first, rel=0.01)
    assert max(rows) == 64 and rows[1]["speed_up"] == {"10": 1, "100": 1}


def test_links_between_gpus_and_the_scaling_are_shown(blobs):
    report = inspect(blobs, "--num-gpus", 4)
    ring = {
        (t["source"][-1], t["target"][-1]): t["bytes"]
        for t in report["transfers"]
        if t["bytes"] > 4000 and "CPU" not in t["source"] + t["target"]
    }
    each = pytest.approx(1.5 * 4 * report["parameters"], rel=0.01)
    assert ring == dict.fromkeys(zip("0123", "1230", strict=True), each)
    eight = report["scaling_estimate"]["rows"][3]
    compute, weights = report["flops"] / 4 / 40e12, 4 * report["parameters"]
    seconds = compute + 1.5 * weights / 20e9 + weights / 1.25e9
    assert (eight["gpus"], eight["speed_up"]["10"]) == (8, pytest.approx(8 * compute / seconds))
    shown = graphkit("inspect-graph", "--stage", blobs, "--num-gpus", 4).stdout
    assert "Links within a machine" in shown and "an estimate, not a measurement" in shown


def test_the_meta_graph_has_shapes_and_names_a_steps_fetches(blobs, tmp_path):
    file = tmp_path / "step.meta"
    for _ in range(2):
        inspect(blobs, "--num-gpus", 2, "--sync-batch-norm", "--meta-graph", file)
    with tf.Graph().as_default() as graph:
        tf.train.import_meta_graph(str(file))
        assert graph.get_operation_by_name("update/train") in tf.get_collection("train_op")
        assert graph.get_tensor_by_name("input/IteratorGetNext:0").shape[0] == 32
    file.write_text("mine")
    said = graphkit("inspect-graph", "--stage", blobs, "--meta-graph", file, status=2).stderr
    assert "--meta-graph" in said and file.read_text() == "mine"


def test_a_stage_lines_up_with_stored_weights(trained_run, blobs):
    diff = inspect(blobs, *sets(channels=4), "--diff", trained_run(blobs))["diff"]
    assert diff["reshaped"]["conv/biases"] == [[4], [8]]
    assert "head/biases" not in diff["reshaped"]


def test_a_sound_stage_makes_the_same_update_however_it_is_divided():
    report = check("sound", "--num-gpus", 4, "--accumulate", 2, status=0)
    assert [f for f in report["findings"] if f["kind"] != "not_checked"] == []
    assert report["comparison"]["examples"] == 32
    assert report["comparison"]["relative_difference"] < 1e-5


@pytest.mark.parametrize(
    ("fault", "kind", "name"),
    [
        ("unused variable", "no_gradient", "spare"),
        ("own variable", "duplicated_variable", "tower_1/offset"),
        ("stray update", "update_never_run", "tower_0/"),
        ("writes frozen", "frozen_written", "gain"),
        ("sum", "update_differs", "error"),
        ("sum+batch norm", "update_differs", "error"),
        ("mixes examples", "update_differs", "w"),
        ("differs by tower+batch norm", "update_differs", ""),
        ("not finite", "update_failed", ""),
        pytest.param("no kernel", "no_gpu_kernel", "tower_0/Resize", marks=needs_cuda_build),
        pytest.param(
            "no kernel in a loop", "no_gpu_kernel", "tower_0/while", marks=needs_cuda_build
        ),
        pytest.param(
            "no kernel for the type", "no_gpu_kernel", "tower_0/matmul", marks=needs_cuda_build
        ),
    ],
)
def test_a_planted_fault_fails_the_check(fault, kind, name):
    report = check(fault, "--num-gpus", 2, status=1)
    (finding,) = [f for f in report["findings"] if f["severity"] == "fault"]
    assert finding["kind"] == kind
    assert "".join(finding["names"]).startswith(name)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("batch norm", "batch statistics"),
        ("masked", "unequal valid counts"),
        ("stateful noise", "stateful random ops"),
    ],
)
def test_a_rightful_difference_is_explained_and_passes(fault, cause):
    report = check(fault, "--towers", 2, status=0)
    assert report["comparison"]["relative_difference"] > 0.01
    assert report["comparison"]["causes"] == [cause]
    assert [f["kind"] for f in report["findings"]] == ["expected_difference"]


def test_the_check_starts_from_the_weights_that_training_starts_from():
    report = graphkit_json("inspect-graph", "--stage", toy.SEEDED, "--towers", 2, "--check")
    assert report["findings"] == [] and report["comparison"]["relative_difference"] < 1e-5


def test_the_terminal_names_the_fault_and_the_verdict():
    arguments = ["--stage", FAULTY, "--check", "--towers", 2, *sets(fault="unused variable")]
    shown = graphkit("inspect-graph", *arguments, status=1).stdout
    assert "Fault: No gradient reaches the trainable spare" in shown
    assert shown.endswith("The check failed: 1 fault.\n")


def test_an_op_that_cannot_run_is_named():
    (finding,) = check("cannot run", status=1)["findings"]
    assert finding["message"].startswith("The update fails: No OpKernel")
    assert "tower_0/Cholesky" in finding["message"]


def test_an_update_too_large_for_the_machine_is_not_run(monkeypatch):
    monkeypatch.delattr(stages, "compare_updates")
    monkeypatch.setattr(os, "sysconf", lambda name: 1000)  # a megabyte of memory
    report = check("sound", "--towers", 2, "--batch-size", 100_000, status=0)
    assert report["comparison"] is None
    assert "smaller --size or --batch-size" in report["findings"][0]["message"]


@pytest.mark.slow
@pytest.mark.parametrize("stage", BUILT_IN)
def test_every_stage_passes_the_check_for_several_gpus(stage):
    """One engine joins every stage's towers, so the quickest stage stands for all at eight."""
    gpus = 8 if stage == "rpn" else 2
    report = inspect(stage, "--num-gpus", gpus, "--check", *TINY[stage])
    assert report["comparison"]["towers"] == gpus
    assert sum("GPU" in device for device in report["devices"]) == gpus
    # The CRF's lattice has as many vertices as the image makes it, which no graph can know.
    assert ("not in FLOPs" in report["facts"]) == (stage == "crf-finetune")
