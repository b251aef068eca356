import h5py
import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit import export_checkpoint
from graphkit.export import weight_files
from graphkit.weights.reader import open_weights
from support.cli import graphkit, graphkit_json, sets, stored, train
from support.foreign import save_checkpoint

MODEL = ["conv/biases", "conv/weights", "head/biases", "head/weights"]


@pytest.fixture(scope="module")
def run(blobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("averaged")
    train(blobs, folder, "--steps", 3, *sets(optimizer__average_decay=0.9, channels=4))
    return folder


def export(source, output, *arguments, status=0):
    return graphkit("export-ckpt", source, "--output", output, *arguments, status=status)


def assert_same_bits(found, expected):
    def bits(arrays):
        return {n: (a.dtype, a.shape, a.tobytes()) for n, a in arrays.items()}

    assert bits(found) == bits(expected)


def by_tensorflow(prefix):
    reader = tf.train.load_checkpoint(str(prefix))
    return {n: np.asarray(reader.get_tensor(n)) for n in reader.get_variable_to_shape_map()}


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("v2_ckpt_regression", "model"),
        ("saved_model_regression", "variables/variables"),
        ("v1_ckpt_mnist", "regression.ckpt"),
        ("v2_ckpt_mnist_no_meta", "regression.ckpt"),
        ("v1_ckpt_sharded_half_plus_two", "export-00000-of-00001"),
        ("saved_model_half_plus_three", "variables/variables"),
        ("keras/tiny_xception.h5", None),
        ("frozen/lstm.pb", None),
        ("frozen/regression.pb", None),
    ],
)
def test_old_files_go_to_h5_and_back_bit_for_bit(shared, tmp_path, name, prefix):
    source = shared / "data/tf1_artifacts" / name
    export(source, tmp_path / "a.h5", "--keep-optimizer")
    export(tmp_path / "a.h5", tmp_path / "b.ckpt", "--keep-optimizer")
    expected = by_tensorflow(source / prefix) if prefix else stored(source)
    assert_same_bits(by_tensorflow(tmp_path / "b.ckpt"), expected)


def test_h5_and_npz_hold_the_models_variables_and_nothing_else(run, tmp_path):
    checkpoint = by_tensorflow(run / "checkpoints/model.ckpt-3")
    export(run, tmp_path / "a.npz")
    averages = {name: checkpoint[f"{name}/ExponentialMovingAverage"] for name in MODEL}
    assert_same_bits(dict(np.load(tmp_path / "a.npz")), averages)
    export(run, tmp_path / "a.h5", "--no-ema")
    with h5py.File(tmp_path / "a.h5") as file:
        found = {f"{scope}/{n}": file[scope][n][()] for scope in file for n in file[scope]}
    assert_same_bits(found, {name: checkpoint[name] for name in MODEL})


@pytest.mark.parametrize("name", ["a.h5", "a.npz", "a.ckpt"])
def test_an_export_works_wherever_a_checkpoint_does(run, blobs, tmp_path, name):
    output = tmp_path / "new [1]" / name
    export(run, output)
    scores = [graphkit_json("evaluate", path, "--examples", 4) for path in (output, run)]
    assert scores[0] == scores[1]
    arguments = ["--steps", 1, "--init-from", output, *sets(channels=4, optimizer__learning_rate=0)]
    train(blobs, tmp_path / "run", *arguments)
    assert_same_bits(open_weights(tmp_path / "run").model(), open_weights(run).model())


@pytest.mark.parametrize("name", ["a.h5", "a.npz", "a.ckpt"])
def test_keep_optimizer_keeps_every_variable_and_role(run, tmp_path, name):
    export(run, tmp_path / name, "--keep-optimizer")
    found, source = open_weights(tmp_path / name), open_weights(run)
    assert_same_bits(found, source)
    assert (found.record.roles, found.record.config) == (source.record.roles, source.record.config)


def test_a_stage_gives_foreign_weights_its_config(run, blobs, tmp_path):
    np.savez(tmp_path / "foreign.npz", **open_weights(run).model())
    export(tmp_path / "foreign.npz", tmp_path / "a.h5", "--stage", blobs, *sets(channels=4))
    scores = [graphkit_json("evaluate", p, "--examples", 4) for p in (tmp_path / "a.h5", run)]
    assert scores[0] == scores[1]


def test_variables_are_chosen_then_renamed(run, tmp_path):
    arguments = ["--include", "conv/*", "--include", "*/weights", "--exclude", "conv/weights"]
    arguments += ["--rename", "weights=kernel", "--rename", "conv/=", "--rename", "=net"]
    export(run, tmp_path / "a.npz", *arguments)
    model = open_weights(run).model()
    expected = {"net/biases": model["conv/biases"], "net/head/kernel": model["head/weights"]}
    assert_same_bits(stored(tmp_path / "a.npz"), expected)


def test_float16_reports_its_rounding_and_refuses_an_overflow(tmp_path):
    np.savez(tmp_path / "in.npz", w=np.float32([2049, np.nan]), big=np.float32(1e5), n=70000)
    assert (
        "big holds 100000"
        in export(tmp_path / "in.npz", tmp_path / "a.h5", "--float16", status=2).stderr
    )
    exported = export_checkpoint(
        tmp_path / "in.npz", tmp_path / "a.h5", float16=True, exclude=["big"]
    )
    assert exported.differences == {"weights": 1.0}  # float16 steps by 2 above 2048
    assert exported.warnings == ["NaN or infinity in w."]
    assert {n: v.dtype.name for n, v in stored(tmp_path / "a.h5").items()} == {
        "w": "float16",
        "n": "int64",
    }


def test_types_that_numpy_lacks_go_only_into_a_checkpoint(tmp_path):
    values = {"words": np.array(b"a\0", object), "w": np.ones(2, tf.bfloat16.as_numpy_dtype)}
    prefix = save_checkpoint(tmp_path / "in", values)
    assert "w (bfloat16), words (string)" in export(prefix, tmp_path / "a.h5", status=2).stderr
    export(prefix, tmp_path / "a.ckpt")
    assert tf.train.load_variable(str(tmp_path / "a.ckpt"), "words") == b"a\0"
    assert graphkit_json("inspect-graph", prefix)["variables"][0]["statistics"]["mean"] == 1


@pytest.mark.parametrize("name", ["a.h5", "a.ckpt"])
def test_only_force_overwrites(run, tmp_path, name):
    export(run, tmp_path / name)
    assert "--force" in export(run, tmp_path / name, "--include", "head/*", status=2).stderr
    assert list(stored(tmp_path / name)) == MODEL
    np.savez(tmp_path / "foreign.npz", w=1.0)
    export(tmp_path / "foreign.npz", tmp_path / name, "--force")
    replaced = open_weights(tmp_path / name)
    assert (list(replaced), replaced.record) == (["w"], None)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("a.bin", [], "Add --format"),
        ("a.h5", ["--format", "npz"], "named like"),
        ("a.h5", ["--include", "cnov/*"], "Did you mean 'conv/*'"),
        ("a.h5", ["--exclude", "*"], "No variable"),
        ("a.h5", ["--rename", "conv"], "OLD=NEW"),
        ("a.h5", ["--rename", "con=x"], "whole parts"),
        ("a.h5", ["--rename", "conv=head"], "both conv/biases and head/biases"),
        ("a.h5", ["--outputs", "centre"], "h5 has none"),
        ("a.pb", ["--float16"], "not with frozen"),
        ("a.pb", ["--outputs", "center"], "Did you mean 'centre'"),
        ("a.pb", sets(channels=8), "does not fit"),
    ],
)
def test_a_mistake_is_explained_and_leaves_nothing(run, tmp_path, name, arguments, message):
    assert message in export(run, tmp_path / "new" / name, *arguments, status=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_reads_back_wrong_never_replaces_the_old_one(run, tmp_path, monkeypatch):
    def write_wrong(weights, path, write=weight_files.write_h5):
        write(weights, path)
        with h5py.File(path, "r+") as file:
            file["head/biases"][0] += 1e-6

    export(run, tmp_path / "a.h5", "--include", "head/*")
    old = (tmp_path / "a.h5").read_bytes()
    monkeypatch.setattr(weight_files, "write_h5", write_wrong)
    assert "head/biases" in export(run, tmp_path / "a.h5", "--force", status=1).stderr
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("a.h5", old)]
