"""Scores are on examples that stand for the whole, and that the run did not train on."""

import csv
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from graphkit.imported.running import load_batch
from support.cli import graphkit, graphkit_json, logged, sets, train
from support.imported import arrays, function, sources

#: Each example has a weight of its own, which stays 0 unless that example is trained on.
REMEMBERS = """
out = tf.matmul(x, tf.get_variable("w", initializer=tf.zeros([60, 1])))
known = tf.reduce_mean(tf.to_float(tf.not_equal(out, 0)))
return {"loss": tf.reduce_mean((out - 1) ** 2), "out": out, "known": known}
"""
ROWS = np.eye(60, dtype="f4")
SORTED = np.repeat(np.arange(25), 10)


def split(path, *names, overrides=()):
    """The values of the first named field in training and in validation."""
    found = sources(path, overrides=overrides)
    fields = {name: found.fields[name] for name in names}
    splits = found.splits(fields)
    return [load_batch(d, fields, range(len(d)))[names[0]] for d in (splits.train, splits.val)]


def write_records(path):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for label in SORTED:
            example = tf.train.Example()
            example.features.feature["kind"].int64_list.value.append(label)
            writer.write(example.SerializeToString())


def write_csv(path):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["kind"], *([f"class {label}"] for label in SORTED)])


WRITERS = {
    "a.npz": lambda path: np.savez(path, kind=SORTED),
    "floats.npz": lambda path: np.savez(path, kind=SORTED[:, None].astype("f4")),
    "one_hot.npz": lambda path: np.savez(path, kind=np.eye(25, dtype="f4")[SORTED]),
    "periodic.npz": lambda path: np.savez(path, kind=np.arange(250) % 25),
    "a.tfrecord": write_records,
    "a.csv": write_csv,
    "a.jsonl": lambda path: path.write_text("".join(f'{{"kind": {k}}}\n' for k in SORTED)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_class_is_on_both_sides_in_any_order(tmp_path, name):
    WRITERS[name](tmp_path / name)
    for values, each in zip(split(tmp_path / name, "kind"), (8, 2), strict=True):
        values = values.argmax(1) if name == "one_hot.npz" else values
        assert np.unique(values, return_counts=True)[1].tolist() == [each] * 25


def test_a_sorted_measurement_is_covered_and_the_tail_can_be_asked_for(tmp_path):
    data = arrays(tmp_path / "a.npz", y=np.linspace(0.001, 0.999, 2000))
    assert abs(split(data, "y")[1].mean() - 0.5) < 0.05
    assert split(data, "y", overrides=["data.split_block=tail"])[1].min() > 0.79


def test_clips_in_an_array_stay_whole(tmp_path):
    clip = np.repeat(np.arange(40), 12)
    data = arrays(tmp_path / "a.npz", clip=clip + 0.5, label=clip % 2)
    kept, held = split(data, "clip", "label")
    assert len(held) == 96 and not set(kept) & set(held)


@pytest.mark.parametrize(
    "pattern",
    [
        "{kind}/clip{clip}_{frame}_cam0.png",
        "{kind}/{clip}/{frame}.png",
        "{kind}/frame{frame}_video{clip}.png",
        "{kind}/{clip}_mp4-{frame}_jpg.rf.a{frame}b{clip}.png",
    ],
)
def test_clips_in_class_folders_stay_whole(tmp_path, pattern):
    for clip in range(10):
        for frame in range(4 + clip % 3):
            file = tmp_path / pattern.format(kind="ab"[clip // 5], clip=clip, frame=frame)
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (2, 2), clip).save(file)
    kept, held = (set(images.ravel()) for images in split(tmp_path, "image"))
    assert not kept & held and {clip // 5 for clip in held} == {0, 1}


def test_masks_that_are_sorted_by_class_are_on_both_sides(tmp_path):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        for n in range(25):
            Image.fromarray(np.uint8([[0, 1 + n // 5]])).save(tmp_path / folder / f"{n}.png")
    assert [set(masks.ravel()) for masks in split(tmp_path, "mask")] == [set(range(6))] * 2


def test_validation_examples_have_every_class(tmp_path):
    body = """
    w = tf.get_variable("w", initializer=1.0)
    return {"loss": w * w, "first": tf.reduce_mean(tf.to_float(tf.equal(y, 0)))}
    """
    data = arrays(tmp_path / "a.npz", y=np.arange(1000) % 10)
    flags = ["--data", data, "--val-data", data, "--steps", 1, *sets(validation__examples=100)]
    train(function(tmp_path, body, "y"), tmp_path / "run", *flags)
    assert logged(tmp_path / "run", "val")[0]["first"] == pytest.approx(0.1, abs=0.015)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run on the first 50 of ROWS, which has seen all of its training examples."""
    folder = tmp_path_factory.mktemp("remembers")
    flags = ["--data", arrays(folder / "data.npz", x=ROWS[:50]), "--steps", 8, "--batch-size", 10]
    train(function(folder, REMEMBERS, "x"), folder / "run", *flags)
    return folder / "run"


def scored(run, data, *flags):
    """The share of trained examples among those that are scored, and their number."""
    result = graphkit_json("evaluate", run, "--data", data, *flags)
    return result["metrics"]["known"], result["spread"]["count"]


def test_the_training_data_gives_the_held_out_score(run, tmp_path):
    data = run.parent / "data.npz"
    assert scored(run, data) == (0, 10)
    assert scored(run, data, "--include-trained") == (pytest.approx(0.8), 50)


def test_trained_rows_are_left_out_of_another_file(run, tmp_path):
    shuffled = arrays(tmp_path / "all.npz", x=np.random.default_rng(0).permutation(ROWS))
    assert scored(run, shuffled) == (0, 20)
    assert "40 that the run trained on" in graphkit("evaluate", run, "--data", shuffled).stderr
    refused = graphkit("evaluate", run, "--data", arrays(tmp_path / "a.npz", x=ROWS[:9]), status=2)
    assert "trained on all of" in refused.stderr and "--include-trained" in refused.stderr


def test_moved_data_is_recognised_and_data_that_was_all_trained_on_is_refused(tmp_path):
    stage, data = function(tmp_path, REMEMBERS, "x"), arrays(tmp_path / "a.npz", x=ROWS[:50])
    flags = ["--data", data, "--steps", 8, "--batch-size", 10]
    train(stage, tmp_path / "run", *flags)
    train(stage, tmp_path / "all", *flags, "--val-data", arrays(tmp_path / "v.npz", x=ROWS[50:]))
    moved = shutil.move(data, tmp_path / "moved.npz")
    assert scored(tmp_path / "run", moved) == (0, 10)
    assert (
        "trained on all" in graphkit("evaluate", tmp_path / "all", "--data", moved, status=2).stderr
    )


def test_data_that_was_reordered_after_training_is_refused(tmp_path):
    stage, data = function(tmp_path, REMEMBERS, "x"), arrays(tmp_path / "a.npz", x=ROWS)
    train(stage, tmp_path / "run", "--data", data, "--steps", 1)
    tail = sets(data__split_block="tail")
    assert "would hold out" in graphkit("evaluate", tmp_path / "run", *tail, status=2).stderr
    arrays(data, x=ROWS[[0, *range(59, 0, -1)]])
    for flags in ([], ["--data", data], sets(seed=5, train__batch_size=5)):
        assert "has changed" in graphkit("evaluate", tmp_path / "run", *flags, status=2).stderr


def test_the_training_data_is_recognised_without_the_models_source(tmp_path):
    stage, data = function(tmp_path, REMEMBERS, "x"), arrays(tmp_path / "a.npz", x=ROWS)
    train(stage, tmp_path / "run", "--data", data, "--steps", 2)
    (tmp_path / "model.py").unlink()
    assert scored(tmp_path / "run", data) == (0, 12)


def test_a_run_keeps_its_split_when_data_grows_and_passes_it_on(tmp_path):
    stage, data = function(tmp_path, REMEMBERS, "x"), arrays(tmp_path / "a.npz", x=ROWS[:40])
    flags = ["--data", data, "--batch-size", 8]
    train(stage, tmp_path / "run", *flags, "--steps", 4, *sets(data__split_block=2))
    grown = ["--data", arrays(tmp_path / "grown.npz", x=ROWS), "--init-from", tmp_path / "run"]
    train(stage, tmp_path / "next", *grown, "--steps", 4)
    arrays(data, x=ROWS)
    train(stage, tmp_path / "run", *flags, "--steps", 10)
    for name in ("run", "next"):
        assert {line["known"] for line in logged(tmp_path / name, "val")} == {0}


def test_a_run_from_before_the_blocks_keeps_its_tail(tmp_path):
    stage, data = function(tmp_path, REMEMBERS, "x"), arrays(tmp_path / "a.npz", x=ROWS)
    flags = ["--data", data, "--batch-size", 12]
    train(stage, tmp_path / "run", *flags, "--steps", 4, *sets(data__split_block="tail"))
    (tmp_path / "run/config.yaml").unlink()
    for file in (tmp_path / "run/checkpoints").glob("*.json"):
        record = json.loads(file.read_text())
        del record["config"]["data"]["split_block"], record["config"]["data"]["split_by"]
        file.write_text(json.dumps(record))
    assert graphkit_json("evaluate", tmp_path / "run")["metrics"]["known"] == 0
    assert scored(tmp_path / "run", data) == (0, 12)
    assert "changed" not in train(stage, tmp_path / "run", *flags, "--steps", 8).stderr
    assert logged(tmp_path / "run", "val")[-1]["known"] == 0
