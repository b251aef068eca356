"""Whatever fails, the steps so far are saved and the cause is named."""

import json

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from PIL import Image

import graphkit as library
from graphkit.graph import label_ranges
from graphkit.graph.runner import Runner
from graphkit.runs.log import Log
from graphkit.weights.locate import saved_steps
from graphkit.weights.reader import open_weights
from support import toy
from support.cli import assert_same_run, graphkit, graphkit_json, logged, sets, stored, train
from support.imported import arrays, fit, function

LOGITS = "logits = tf.matmul(x, tf.get_variable('w', [4, 3]))\n"


def with_label(folder, row, value, count=40):
    rng = np.random.default_rng(0)
    label = rng.integers(3, size=count)
    label[row] = value
    return arrays(folder / "data.npz", x=rng.normal(size=(count, 4)).astype("f"), label=label)


def classifier(folder, loss):
    return function(folder, f"{LOGITS}return {{'loss': {loss}}}", "x, label")


@pytest.mark.parametrize(
    ("loss", "row", "value", "highest"),
    [
        ("tf.losses.sparse_softmax_cross_entropy(label, logits)", 7771, 255, 2),
        ("tf.losses.sparse_softmax_cross_entropy(label % 3, logits)", 5, 255, None),
        ("tf.losses.sparse_softmax_cross_entropy(tf.cast(label, 'int64'), logits)", 19999, -1, 2),
        (
            "tf.reduce_sum(logits) + tf.reduce_sum(tf.gather(tf.get_variable('t', [5]), label))",
            9,
            5,
            4,
        ),
    ],
)
def test_labels_are_checked_against_the_model_before_training(tmp_path, loss, row, value, highest):
    stage, data = classifier(tmp_path, loss), with_label(tmp_path, row, value, 20000)
    status = 0 if highest is None else 2
    said = train(stage, tmp_path / "run", "--data", data, "--steps", 1, status=status).stderr
    if highest is not None:
        assert f"row {row}: 'label' holds {value}, but" in said and f"0 to {highest}." in said
        assert not (tmp_path / "run/metrics.jsonl").read_text()


def test_check_data_finds_them_and_one_hot_only_warns(tmp_path):
    data = with_label(tmp_path, 17, 3)
    strict = classifier(tmp_path / "a", "tf.losses.sparse_softmax_cross_entropy(label, logits)")
    (problem,) = graphkit_json("check-data", "--stage", strict, data, status=2)["problems"]
    assert "row 17: 'label' holds 3" in problem
    mild = classifier(
        tmp_path / "b", "tf.losses.softmax_cross_entropy(tf.one_hot(label, 3), logits)"
    )
    (warning,) = graphkit_json("check-data", "--stage", mild, data)["warnings"]
    assert "row 17" in warning and "zeros" in warning


def test_labels_that_the_model_does_take_are_not_refused(tmp_path):
    """Floats that it truncates; and in validation, classes of a head that only trains."""
    body = """
        out = tf.gather(tf.get_variable('table', [24, 3]), tf.cast(x[:, 0], tf.int32))
        if not is_training:
            return {'loss': tf.reduce_mean(out)}
        return {'loss': tf.losses.sparse_softmax_cross_entropy(label, out)}
    """
    hours = np.float32([[23.9], [-0.5]])
    data = arrays(
        tmp_path / "d.npz", x_train=hours, label_train=[0, 2], x_val=hours, label_val=[7, 8]
    )
    train(
        function(tmp_path, body, "x, label, is_training"),
        tmp_path / "run",
        "--data",
        data,
        "--steps",
        1,
    )
    assert len(logged(tmp_path / "run", "val")) == 1


def test_a_model_that_raises_on_diverged_weights_keeps_its_good_checkpoint(tmp_path):
    body = "out = tf.check_numerics((x[:, 0] * tf.get_variable('w', []) - y) ** 2, 'grown')"
    stage = function(tmp_path, f"{body}\nreturn {{'loss': tf.reduce_mean(out)}}")
    wild = sets(optimizer__schedule="{kind: piecewise, rates: {2: 1e12}}", checkpoints__keep=1)
    fit(stage, tmp_path, *wild, steps=2)
    assert "have diverged" in fit(stage, tmp_path, *wild, steps=30, status=2).stderr
    assert saved_steps(tmp_path / "run/checkpoints") == [2]


def test_the_check_loads_few_examples_at_once_where_other_fields_are_large(monkeypatch):
    asked = []
    monkeypatch.setattr(label_ranges, "_CHUNK_VALUES", 12)
    monkeypatch.setattr(toy.Rows, "whole_batch", lambda data, indices: asked.append(len(indices)))
    library.check_data(toy.Linear)
    assert set(asked) == {4}  # the label is one value, but `x` has three


def test_a_plug_ins_lookup_is_checked_too(tmp_path):
    said = train(toy.LINEAR, tmp_path, *sets(rows=4), status=2).stderr
    assert f"row-{list(toy.IDS).index(4)}: 'id' holds 4" in said


@pytest.mark.parametrize("spread", [[], ["--towers", 2, "--accumulate", 2]])
def test_a_label_that_the_check_cannot_see_costs_no_step(tmp_path, spread):
    stage = classifier(tmp_path, "tf.losses.sparse_softmax_cross_entropy(tf.abs(label), logits)")
    options = ["--batch-size", 2, "--steps", 20, "--log-every", 1, *spread]
    data = with_label(tmp_path, 21, 255)
    said = train(stage, tmp_path / "run", "--data", data, *options, status=2).stderr
    done = logged(tmp_path / "run")[-1]["step"]
    assert saved_steps(tmp_path / "run/checkpoints") == [done]
    assert f"Step {done + 1} fails on: {data}, row 21." in said and f"Step {done} is saved" in said

    with_label(tmp_path, 21, 1)
    train(stage, tmp_path / "run", "--data", data, *options)
    train(stage, tmp_path / "whole", "--data", data, *options)
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def fail_once(monkeypatch, owner, method, error, when):
    original = getattr(owner, method)

    def failing(self, *arguments, **options):
        if when(self, *arguments):
            monkeypatch.setattr(owner, method, original)
            raise error
        return original(self, *arguments, **options)

    monkeypatch.setattr(owner, method, failing)


def op_error(node, kind=tf.errors.InternalError):
    return kind(None, None, f"planted [[{{{{node {node}}}}}]]")


@pytest.mark.parametrize(
    ("error", "saved"),
    [
        (op_error("tower_0/mul"), [3]),
        (MemoryError(), [3]),
        (KeyboardInterrupt(), [3]),
        (op_error("optimizer/body/update_w"), []),
    ],
    ids=["in a tower", "no memory", "interrupted", "within the update"],
)
def test_the_state_before_a_failed_step_is_saved_if_it_is_whole(
    tmp_path, monkeypatch, error, saved
):
    fail_once(monkeypatch, Runner, "_run", error, lambda runner, *_: runner.step == 3)
    with pytest.raises(type(error)):
        list(library.train(toy.CARRIED, run_dir=tmp_path / "run"))
    assert saved_steps(tmp_path / "run/checkpoints") == saved
    for name in ("run", "whole"):
        train(toy.CARRIED, tmp_path / name)
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_failure_between_steps_saves_too(tmp_path, monkeypatch):
    fail_once(monkeypatch, Log, "add", PermissionError(), lambda log, step, *_: step == 3)
    with pytest.raises(PermissionError):
        list(library.train(toy.LINEAR, run_dir=tmp_path))
    assert stored(tmp_path)["global_step"] == 3


@pytest.mark.parametrize("is_recorded", [True, False], ids=["new record", "record of 0.1.0"])
def test_a_resume_makes_up_for_the_last_validation(tmp_path, is_recorded):
    run = tmp_path / "run"
    for split, number in np.ndindex(2, 4):
        folder = tmp_path / "photos" / ("train", "val")[split] / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (number, 0, 0)).save(folder / f"{number}.png")
    (bad := tmp_path / "photos/val/b/9.png").write_bytes(b"not a picture")
    body = "return {'loss': tf.reduce_mean(image) * tf.get_variable('w', [])}"
    stage = function(tmp_path, body, "image")
    said = train(stage, run, "--data", tmp_path / "photos", "--steps", 2, status=2).stderr
    assert str(bad) in said and graphkit_json("status", run)[0]["state"] == "failed"
    if not is_recorded:
        record = run / "checkpoints/model.ckpt-2.json"
        record.write_text(json.dumps(json.loads(record.read_text()) | {"owes_validation": None}))

    bad.unlink()
    for _ in range(2):
        graphkit("train", "--run-dir", run)
    (line,) = logged(run, "val")
    # The four pictures' mean is 1.5 in one channel of three.
    assert (line["step"], line["loss"]) == (2, pytest.approx(0.5 * stored(run)["w"]))
    assert open_weights(run, best=True).record.best.value == line["loss"]
    assert graphkit_json("status", run)[0]["state"] == "finished"
