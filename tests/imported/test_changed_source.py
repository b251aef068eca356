"""Weights are used in the graph that they were trained in. The model is exact at its start."""

import re
import shutil

import numpy as np
import pytest

from support.cli import graphkit, graphkit_json, sets
from support.imported import X, arrays, fit, function

ACCEPT = sets(model__accept_changes=True)
OPTIONS = sets(checkpoints__keep=1)


def model(folder, offset, wrap="{}"):
    """Its loss is the offset's square, where the weight has not moved."""
    out = f"x * tf.get_variable('w', initializer=2.0) + {wrap.format(offset)}"
    return function(
        folder, f"out = {out}\nreturn dict(loss=tf.reduce_mean((out - y) ** 2), out=out)"
    )


def go(folder, offset, steps, *arguments, wrap="{}", status=0):
    data = arrays(folder / "data.npz", x=X, y=2 * X)
    stage = model(folder, offset, wrap)
    return fit(stage, folder, *OPTIONS, *arguments, data=data, steps=steps, status=status)


def loss(*arguments):
    return graphkit_json("evaluate", *arguments)["metrics"]["loss"]


def test_each_checkpoint_keeps_its_graph_through_changes_pruning_and_a_fork(tmp_path):
    run, still = tmp_path / "run", sets(optimizer__learning_rate=0)
    go(tmp_path, 0.0, 1, *still)
    go(tmp_path, 3.0, 2, *still, *ACCEPT)
    go(tmp_path, 5.0, 3, *still, *ACCEPT)
    assert (loss(run, "--best"), loss(run)) == pytest.approx((0, 25))
    assert sorted(file.name for file in run.glob("checkpoints/*.graphkit")) == [
        "model.ckpt-1.graphkit",
        "model.graphkit",
    ]
    graphkit("train", "--fork", run, "--run-dir", tmp_path / "fork", "--steps", 4)
    assert (loss(tmp_path / "fork", "--best"), loss(tmp_path / "fork")) == pytest.approx((0, 25))


def test_accepting_one_change_does_not_accept_the_next(tmp_path):
    go(tmp_path, 0.0, 1)
    go(tmp_path, 3.0, 2, *ACCEPT)
    model(tmp_path, 5.0)
    said = graphkit("train", "--run-dir", tmp_path / "run", "--steps", 3, status=2).stderr
    assert "source has changed" in said


def test_a_model_that_can_keep_no_graph_does_not_get_its_predecessors(tmp_path):
    still, in_python = (
        sets(optimizer__learning_rate=0),
        "tf.py_func(lambda: np.float32({}), [], tf.float32)",
    )
    go(tmp_path, 0.0, 1, *still)
    go(tmp_path, 3.0, 2, *still, *ACCEPT, wrap=f"tf.reshape({in_python}, [])")
    assert (loss(tmp_path / "run", "--best"), loss(tmp_path / "run")) == pytest.approx((0, 9))


def test_weights_whose_graph_is_gone_are_refused_in_changed_source(tmp_path):
    run, weights = tmp_path / "run", tmp_path / "weights.h5"
    go(tmp_path, 0.0, 1)
    graphkit("export-ckpt", run, "--output", weights)
    first = shutil.copy(tmp_path / "model.py", tmp_path / "first.txt")
    go(tmp_path, 3.0, 2, *ACCEPT)
    (run / "checkpoints/model.ckpt-1.graphkit").unlink()  # as version 0.1.0 left such a run
    for source in ([weights], [run, "--best"]):
        assert "name that with --stage" in graphkit("evaluate", *source, status=2).stderr
    np.testing.assert_allclose(loss(weights, "--stage", f"{tmp_path}/model.py:model"), 9, 1e-5)
    shutil.copy(first, tmp_path / "model.py")
    assert loss(run, "--best") == 0


def test_a_validation_that_needed_a_mended_model_keeps_that_model(tmp_path):
    run, broken = tmp_path / "run", "(0.0 if is_training else tf.check_numerics(x / 0, 'bug'))"
    go(tmp_path, broken, 1, status=2)
    go(tmp_path, "(0.0 if is_training else 3.0)", 1, *ACCEPT)
    assert (
        graphkit_json("status", run)[0]["best"]["value"] == loss(run, "--best") == pytest.approx(9)
    )
    graphkit("train", "--run-dir", run, "--steps", 2)


def test_an_acceptance_that_an_earlier_release_stored_is_spent(tmp_path):
    go(tmp_path, 0.0, 1)
    for file in (tmp_path / "run/config.yaml", tmp_path / "run/checkpoints/model.ckpt-1.json"):
        file.write_text(re.sub('(accept_changes"?): false', r"\1: true", file.read_text()))
    model(tmp_path, 5.0)
    resume = ["train", "--run-dir", tmp_path / "run", "--steps", 2]
    assert "source has changed" in graphkit(*resume, status=2).stderr
    graphkit(*resume, *ACCEPT)
