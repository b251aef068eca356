"""`--sync-batch-norm`: several towers make the update of one with all their examples."""

import numpy as np
import pytest

from support import imported, toy
from support.cli import graphkit_json, logged, sets, stored, train
from support.gpus import pretend_gpus
from support.norms import NORMS
from support.stages import TINY

SYNC = "--sync-batch-norm"
SGD = ["--steps", 3, "--log-every", 1, "--init-from", "none", *sets(optimizer__name="sgd")]


def largest_gap(first, second):
    a, b = stored(first), stored(second)
    assert a.keys() == b.keys()
    return max(float(np.abs(a[name] - b[name]).max()) for name in a)


def assert_as_one_tower(stage, folder, common, *variants, tolerance=1e-4):
    """And that without the flag they differ, or nothing would be shown."""
    train(stage, folder / "one", *SGD, *common)
    train(stage, folder / "apart", *SGD, *common, "--towers", 3)
    assert largest_gap(folder / "one", folder / "apart") > 10 * tolerance
    for number, flags in enumerate(variants):
        train(stage, folder / str(number), *SGD, *common, SYNC, *flags)
        assert largest_gap(folder / "one", folder / str(number)) < tolerance, flags
        losses = [[line["loss"] for line in logged(folder / n)] for n in ("one", str(number))]
        np.testing.assert_allclose(*losses, rtol=tolerance)


SHARED, REPLICATED = (["--towers", 3, "--variables", v] for v in ("shared", "replicated"))


@pytest.mark.parametrize("batch", [3, 6])
@pytest.mark.slow
def test_the_layers_on_either_kind_of_device(tmp_path, monkeypatch, batch):
    pretend_gpus(monkeypatch)
    variants = [SHARED, [*REPLICATED, "--recompute"], ["--num-gpus", 3, "--recompute"]]
    assert_as_one_tower(NORMS, tmp_path, ["--batch-size", batch], *variants, tolerance=2e-5)


@pytest.mark.parametrize(
    "kind",
    [
        "fused",
        "moments",
        "written out",
        "mean of squares",
        "time first",
        "each example alone",
        "layer norm",
        "products",
    ],
)
def test_tensorflows_own_norms(tmp_path, kind):
    common = ["--batch-size", 6, *sets(kind=kind)]
    assert_as_one_tower(NORMS, tmp_path, common, REPLICATED, tolerance=2e-5)


def test_moving_statistics_are_those_of_all_towers_examples(tmp_path):
    train(toy.NOISY, tmp_path, "--steps", 1, "--batch-size", 12, "--towers", 3, SYNC)
    saved, rows = stored(tmp_path), toy.X[:12]
    np.testing.assert_allclose(saved["norm/moving_mean"], rows.mean(0) / 2, atol=1e-6)
    np.testing.assert_allclose(saved["norm/moving_variance"], (1 + rows.var(0)) / 2, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "flags", "words"),
    [
        ("in a branch", [], "inside a loop or a branch"),
        ("fused in a branch", [], "inside a loop or a branch"),
        ("fused", ["--recompute"], "leave out --recompute or --sync-batch-norm"),
        ("moments", ["--recompute"], "leave out --recompute or --sync-batch-norm"),
        ("first tower only", [], "different batch statistics"),
    ],
)
def test_what_cannot_be_pooled_is_refused_with_the_reason(tmp_path, kind, flags, words):
    said = train(NORMS, tmp_path, "--towers", 2, SYNC, *flags, *sets(kind=kind), status=2)
    assert words in " ".join(said.stderr.split())


def test_moments_that_may_be_one_examples_are_named(tmp_path):
    said = train(NORMS, tmp_path, "--towers", 2, SYNC, *sets(kind="each example alone")).stderr
    assert said.count("leaves the moments at tower_0/moments/mean") == 1


def test_a_resume_that_forgets_the_flag_is_warned(tmp_path):
    train(toy.NOISY, tmp_path, "--steps", 1, "--towers", 2, SYNC)
    assert "goes on without it" in train(toy.NOISY, tmp_path, "--towers", 2).stderr


def test_a_model_without_statistics_is_told_so(tmp_path):
    assert "has no effect" in train(toy.LINEAR, tmp_path, "--towers", 2, SYNC).stderr


def test_a_tower_that_fails_ends_the_step_for_all(tmp_path):
    flags = [*REPLICATED, SYNC, "--batch-size", 6, *sets(kind="last tower fails")]
    assert "Out of memory at step 1" in train(NORMS, tmp_path, *flags, status=1).stderr


def test_the_check_names_the_flag_and_then_finds_no_difference():
    command = ["inspect-graph", "--stage", NORMS, "--towers", 2, "--check"]
    (finding,) = graphkit_json(*command)["findings"]
    assert finding["kind"] == "expected_difference" and SYNC in finding["message"]
    report = graphkit_json(*command, SYNC)
    assert report["findings"] == [] and report["comparison"]["relative_difference"] < 1e-4


@pytest.mark.slow
def test_a_users_slim_model(tmp_path):
    body = """
    slim = tf.contrib.slim
    with slim.arg_scope([slim.conv2d, slim.fully_connected], normalizer_fn=slim.batch_norm,
                        normalizer_params={"is_training": is_training, "decay": 0.5}):
        maps = slim.conv2d(tf.reshape(x, [-1, 2, 2, 1]), 3, 2)
        hidden = slim.fully_connected(slim.flatten(maps), 5, normalizer_params={
            "is_training": is_training, "decay": 0.5, "fused": False})
    return {"loss": tf.reduce_mean((tf.reduce_sum(hidden, 1) - x[:, 0]) ** 2)}
    """
    stage = imported.function(tmp_path, body, "x, is_training")
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).normal(size=(60, 4)).astype("f"))
    common = ["--data", tmp_path / "x.npz", "--batch-size", 12, *sets(optimizer__learning_rate=0.1)]
    assert_as_one_tower(stage, tmp_path, common, SHARED, REPLICATED)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "common", "also"),
    [
        ("rpn", ["--batch-size", 12], [SHARED]),
        ("stage1", ["--batch-size", 3, *TINY["stage1"]], []),
        ("deeplab", ["--batch-size", 3, *TINY["deeplab"], *sets(model__train_batch_norm=True)], []),
    ],
)
def test_built_in_stages(tmp_path, stage, common, also):
    assert_as_one_tower(
        stage, tmp_path, [*common, *sets(validation__examples=2)], REPLICATED, *also
    )
