"""`--force` replaces an earlier export, and nothing else. A failure or a kill loses neither."""

import errno
import itertools
import os
import shutil
from contextlib import closing

import h5py
import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.export import destination
from graphkit.export.formats import FORMATS
from support.cli import contents, graphkit, stored, train
from support.faulty import FAULTY
from support.foreign import save_training_run


def export(source, output, format, *arguments, status=0):
    arguments = ["--output", output, "--format", format, *arguments]
    return graphkit("export-ckpt", source, *arguments, status=status)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("run") for _ in range(2)]
    for seed, folder in enumerate(folders):
        train(FAULTY, folder, "--seed", seed)
    return folders


def test_force_replaces_a_saved_models_own_files_and_keeps_the_rest(runs, tmp_path):
    serve = tmp_path / "serve"
    export(runs[0], serve, "saved-model")
    mine = {"notes.txt": b"a", "assets.extra/warm-up": b"b", "variables/README": b"c"}
    for name, content in mine.items():
        (serve / name).parent.mkdir(exist_ok=True)
        (serve / name).write_bytes(content)
    assert "--force" in export(runs[1], serve, "saved-model", status=2).stderr
    assert np.array_equal(stored(serve)["w"], stored(runs[0])["w"])

    export(runs[1], serve, "saved-model", "--force")
    assert np.array_equal(stored(serve)["w"], stored(runs[1])["w"])
    assert not np.array_equal(stored(serve)["w"], stored(runs[0])["w"])
    assert mine.items() <= contents(serve).items()

    before = contents(tmp_path)
    refusal = export(runs[0], tmp_path, "saved-model", "--force", status=2)
    assert "holds other files" in refusal.stderr and contents(tmp_path) == before


def copy_without_marks(folder, target):
    ignore = shutil.ignore_patterns(".*")
    return shutil.copytree(folder, target, ignore=ignore, copy_function=shutil.copyfile)


@pytest.mark.parametrize("format", ["ckpt", "h5", "npz"])
def test_exported_weights_are_known_by_their_content_wherever_copied(runs, tmp_path, format):
    export(runs[0], tmp_path / "first/model", format)
    copy = copy_without_marks(tmp_path / "first", tmp_path / "copy")
    export(runs[1], copy / "model", format, "--force")
    assert contents(copy).keys() == contents(tmp_path / "first").keys()
    assert contents(copy) != contents(tmp_path / "first")


@pytest.mark.parametrize("format", ["frozen", "saved-model", "tflite", "onnx"])
def test_an_exported_graph_is_replaced_only_while_it_has_its_mark(runs, tmp_path, format):
    export(runs[0], tmp_path / "first/model", format)
    copy = copy_without_marks(tmp_path / "first", tmp_path / "copy")
    before = contents(copy)
    refusal = export(runs[1], copy / "model", format, "--force", status=2)
    assert "Move it away" in refusal.stderr and contents(copy) == before
    export(runs[1], tmp_path / "first/model", format, "--force")
    assert contents(tmp_path / "first") != before


@pytest.mark.parametrize("format", ["ckpt", "frozen", "saved-model", "tflite"])
def test_an_export_of_a_foreign_graph_can_be_replaced_too(tmp_path, format):
    prefix, output = save_training_run(tmp_path / "net", resource=True), tmp_path / "out/model"
    written = []
    for name, batch in (("*", 1), ("*moving*", 2)):
        graph = ["--outputs", "tower_0/prediction", "--inputs", f"batch={batch}x3"]
        export(
            prefix, output, format, "--force", *(["--include", name] if format == "ckpt" else graph)
        )
        written.append({n: c for n, c in contents(output.parent).items() if ".graphkit" not in n})
    assert written[0].keys() == written[1].keys() and written[0] != written[1]


def write_foreign(path, format):
    """By this very TensorFlow, and in a scope named as that of graphkit's own ops."""
    with tf.Graph().as_default() as graph, closing(tf.Session()) as session:
        x = tf.placeholder(tf.float32, [2])
        with tf.variable_scope("model"):
            y = x * tf.get_variable("w", [2])
        session.run(tf.global_variables_initializer())
        if format == "ckpt":
            tf.train.Saver().save(session, str(path), write_meta_graph=False)
        elif format == "saved-model":
            tf.saved_model.simple_save(session, str(path), {"x": x}, {"y": y})
        elif format == "tflite":
            tf.saved_model.simple_save(session, f"{path}-source", {"x": x}, {"y": y})
        elif format == "h5":
            with h5py.File(path, "w") as file:
                file["w"] = np.ones(2)
        elif format == "npz":
            with path.open("wb") as file:
                np.savez(file, w=1.0)
        else:
            freeze, output = tf.graph_util.convert_variables_to_constants, tf.identity(y).op.name
            path.write_bytes(freeze(session, graph.as_graph_def(), [output]).SerializeToString())
    if format == "tflite":
        path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(f"{path}-source").convert())


@pytest.mark.parametrize("format", FORMATS)
def test_force_replaces_no_model_of_another_program(runs, tmp_path, format):
    write_foreign(tmp_path / "model", format)
    before = contents(tmp_path)
    refusal = export(runs[0], tmp_path / "model", format, "--force", status=2)
    assert "would be overwritten" in refusal.stderr and contents(tmp_path) == before


def test_force_spares_an_export_that_the_user_has_added_to(runs, tmp_path):
    export(runs[0], tmp_path / "a.h5", "h5")
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["mine"] = np.ones(2)
    assert (
        "would be overwritten"
        in export(runs[1], tmp_path / "a.h5", "h5", "--force", status=2).stderr
    )


def test_force_replaces_neither_the_source_nor_a_runs_checkpoint_nor_a_json_beside(runs, tmp_path):
    run = shutil.copytree(runs[0], tmp_path / "run")
    export(run, tmp_path / "a.h5", "h5")
    (tmp_path / "keras.json").write_text('{"class_name": "Sequential"}')
    before = contents(tmp_path)
    for source, output, format, message in [
        (tmp_path / "a.h5", tmp_path / "run/../a.h5", "h5", "is an input"),
        (runs[1], run / "checkpoints/model.ckpt-2", "ckpt", "one of a run's own"),
        (runs[1], run / "checkpoints/model.ckpt-9", "ckpt", "one of a run's own"),
        (runs[1], tmp_path / "keras", "ckpt", "keras.json would be overwritten"),
    ]:
        assert message in export(source, output, format, "--force", "--float16", status=2).stderr
    assert contents(tmp_path) == before


def fail_at_move(patch, number, before=lambda: None):
    move, count = shutil.move, itertools.count()

    def failing(source, target):
        if next(count) == number:
            before()
            raise OSError(errno.EIO, os.strerror(errno.EIO), str(target))
        return move(source, target)

    patch.setattr(destination.shutil, "move", failing)


MOMENTS = [("h5", 0), *(("ckpt", n) for n in range(6)), *(("saved-model", n) for n in (0, 2, 4, 5))]


@pytest.mark.parametrize(("format", "move"), MOMENTS)
def test_the_old_export_stays_until_the_new_one_is_whole(runs, tmp_path, monkeypatch, format, move):
    folder, killed = tmp_path / "failed", tmp_path / "killed"
    export(runs[0], folder / "model", format)
    before = contents(folder)
    with monkeypatch.context() as patch:
        # The copy is what a kill at that moment would have left.
        fail_at_move(patch, move, lambda: shutil.copytree(folder, killed))
        export(runs[1], folder / "model", format, "--force", status=1)
    assert contents(folder) == before

    assert "--force" in export(runs[1], killed / "model", format, status=2).stderr
    assert before.items() <= contents(killed).items()
    export(runs[1], killed / "model", format, "--force")
    assert np.array_equal(stored(killed / "model")["w"], stored(runs[1])["w"])
    assert contents(killed).keys() == before.keys()


def test_a_first_export_that_was_killed_does_not_block_the_next(runs, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        fail_at_move(patch, 2, lambda: shutil.copytree(tmp_path / "failed", tmp_path / "killed"))
        export(runs[0], tmp_path / "failed/model", "ckpt", status=1)
    assert not (tmp_path / "failed").exists()
    export(runs[0], tmp_path / "killed/model", "ckpt")
    assert np.array_equal(stored(tmp_path / "killed/model")["w"], stored(runs[0])["w"])
