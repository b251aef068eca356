"""The flags for memory, speed and input work on the GPU."""

import numpy as np
import pytest

from support import toy
from support.cli import assert_same_run, logged, sets, traced_ops, train
from support.gpu_commands import in_new_process, with_support
from support.gpu_stages import GREEDY
from support.gpu_work import MODELS, NETWORKS, arithmetic, gpu, on_gpus

#: The relative errors allowed in the first step's loss and in its gradient's norm.
TF32, BFLOAT16 = (1e-2, 1e-1), (5e-2, 0.4)


@pytest.mark.parametrize(
    "model", [pytest.param(n, marks=[pytest.mark.brief] * (n == "rpn")) for n in NETWORKS]
)
def test_plain_xla_mixed_and_recomputed_steps_follow_the_cpus(
    model, tmp_path, monkeypatch, request
):
    stage, *common = MODELS[model]
    # A GPU is sent images as bytes, which would change the CPU's input.
    monkeypatch.setattr("graphkit.graph.staging._narrowed", lambda tensor, dtype: tensor)

    def first_step(name, *flags):
        train(stage, tmp_path / name, *common, "--steps", 2, "--log-every", 1, *flags)
        first, second = logged(tmp_path / name)
        assert np.isfinite(second["loss"]), name
        return np.array([first["loss"], first["gradient_norm"]])

    def arithmetic_of(name, flags, tolerances):
        """Check a step on the GPU, and return its convolutions and products."""
        with on_gpus() as runs:
            errors = np.abs(first_step(name, *flags) / expected - 1)
        assert (errors < tolerances).all(), (name, errors)
        return max(map(arithmetic, runs), key=len), {op for ops in runs for op in ops}

    expected = first_step("cpu", "--towers", 1)
    request.getfixturevalue("tf32")
    plain, _ = arithmetic_of("plain", [], TF32)
    mixed, _ = arithmetic_of("mixed", ["--precision", "mixed"], BFLOAT16)
    assert "bfloat16" in {op.dtype for op in mixed} - {op.dtype for op in plain}
    if model != "imported":  # which marks no blocks
        recomputed, _ = arithmetic_of("recompute", ["--recompute"], TF32)
        assert len(recomputed) > len(plain)
    for name, flags, tolerances in [
        ("xla", [], TF32),
        ("both", ["--precision", "mixed"], BFLOAT16),
    ]:
        _, ops = arithmetic_of(name, ["--xla", *flags], tolerances)
        assert gpu() in {op.device for op in ops if op.type == "_XlaRun"}


def test_auto_halves_a_batch_that_the_gpu_cannot_hold(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", with_support())  # for the trials
    with on_gpus():
        said = train(GREEDY, tmp_path, "--steps", 1, "--batch-size", "auto").stderr
    assert "a batch of 2 fits" in said and "2 micro-batches = 4 per update" in said
    expected, *_ = toy.numpy_gradients(toy.W0, np.zeros(5), 0, 4)
    assert logged(tmp_path)[0]["loss"] == pytest.approx(expected, rel=1e-5)


def test_loaders_forked_beside_an_open_gpu_and_a_queue_give_the_same_run(tmp_path):
    common = ["train", "--stage", *MODELS["rpn"], "--steps", 8, "--log-every", 1, "--deterministic"]
    kinds = {
        "threads": [],
        "forked": sets(input__processes=True, input__workers=3),
        "queue": ["--input", "queue"],
    }
    in_new_process(*([*common, *flags, "--run-dir", tmp_path / k] for k, flags in kinds.items()))
    assert_same_run(tmp_path / "threads", tmp_path / "forked")
    assert_same_run(tmp_path / "threads", tmp_path / "queue")


def test_a_step_can_be_traced(tmp_path):
    flags = ["--steps", 4, "--profile", "--run-dir", tmp_path]
    in_new_process(["train", "--stage", *MODELS["imported"], *flags])
    assert any("Conv" in op for op in traced_ops(tmp_path))
