import subprocess
import sys

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit import load_model
from graphkit.export.formats import GRAPH_FORMATS, WEIGHT_FORMATS
from graphkit.export.samples import made_up_input
from graphkit.formats.images import encode_png
from graphkit.stage.names import BUILT_IN
from graphkit.weights.reader import open_weights
from support import run_exports
from support.cli import graphkit, graphkit_json, sets
from support.faulty import FAULTY
from support.foreign import KERNEL, MEAN, save_training_run


def export(source, output, *arguments, status=0):
    return graphkit("export-ckpt", source, "--output", output, *arguments, status=status)


def predicted_depth(run, inputs, folder):
    folder.mkdir()
    for number, image in enumerate(inputs["images"]):
        (folder / f"{number}.png").write_bytes(encode_png(image))
    np.savetxt(folder / "intrinsics.txt", inputs["intrinsics"][None])
    graphkit("predict", run, folder, "--output", folder / "predicted")
    return np.load(folder / "predicted/depth.npy")


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["blobs", *BUILT_IN])
def test_every_format_gives_the_checkpoints_answers_without_graphkit(
    stage, blobs, trained_run, tmp_path
):
    run = trained_run(blobs if stage == "blobs" else stage)
    rng = np.random.default_rng(5)  # other inputs than those that the export was verified on
    with load_model(run) as model:
        signature = model.stage.signature()
        inputs = (
            signature.sample(rng)
            if signature.sample
            else {
                name: made_up_input((5, *s[1:]), t, rng)
                for name, (s, t) in signature.inputs.items()
            }
        )
        expected = model.run(signature, inputs)
    np.savez(tmp_path / "inputs.npz", **inputs)
    for format in (*WEIGHT_FORMATS, *GRAPH_FORMATS):
        export(run, tmp_path / format, "--format", format)
    subprocess.run([sys.executable, "-I", run_exports.__file__, tmp_path], check=True)

    for format in WEIGHT_FORMATS:
        assert open_weights(tmp_path / format).record.config == open_weights(run).record.config
    if stage == "stage2":
        expected["depth"] = predicted_depth(run, inputs, tmp_path / "clip")
    for format in GRAPH_FORMATS:
        found = np.load(tmp_path / f"{format}.npz")
        for name, value in expected.items():
            if value.dtype.kind == "f":
                np.testing.assert_allclose(found[name], value, 0, 1e-3, err_msg=f"{format} {name}")
            else:
                assert np.mean(found[name] == value) > 0.999, (format, name)


def test_an_output_named_like_an_input_is_reported_under_its_real_name(trained_run, tmp_path):
    def outputs(name, *arguments):
        report = graphkit_json(
            "export-ckpt", trained_run(FAULTY), "--output", tmp_path / name, *arguments
        )
        return [output["name"] for output in report["outputs"]]

    assert outputs("a.pb") == ["y", "x_out"]
    assert outputs("b.pb", "--outputs", "y") == ["y"]
    assert outputs("serve [1]", "--format", "saved-model") == ["y", "x"]
    assert open_weights(tmp_path / "a.pb")["w"].shape == (3, 5)
    served = graphkit_json("inspect-graph", tmp_path / "serve [1]")["signatures"]["serving_default"]
    assert served["inputs"][0]["shape"] == [None, 3]


@pytest.mark.parametrize("name", ["a.onnx", "a.tflite"])
def test_an_op_that_a_format_lacks_is_named(trained_run, tmp_path, name):
    refused = export(trained_run(FAULTY), tmp_path / name, *sets(fault="cholesky"), status=2)
    assert "cannot hold the op Cholesky" in refused.stderr
    assert list(tmp_path.iterdir()) == []


def test_an_export_with_other_answers_is_not_kept(trained_run, tmp_path):
    arguments = sets(fault="wrong when portable")
    assert (
        "'y' differs"
        in export(trained_run(FAULTY), tmp_path / "a.onnx", *arguments, status=1).stderr
    )
    assert list(tmp_path.iterdir()) == []


def run_frozen(path, output, feeds):
    with tf.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
        return session.run(f"{output}:0", {f"{name}:0": value for name, value in feeds.items()})


@pytest.mark.parametrize("resource", [False, True])
def test_a_foreign_training_graph_freezes_without_its_queue_and_updates(tmp_path, resource):
    prefix, output = save_training_run(tmp_path / "net", resource=resource), tmp_path / "a.pb"
    assert "Likely ones: tower_0/prediction" in export(prefix, output, status=2).stderr
    arguments = ["--outputs", "tower_0/prediction"]
    assert (
        "need batch, an op of type QueueDequeue"
        in export(prefix, output, *arguments, status=2).stderr
    )
    export(prefix, output, *arguments, "--inputs", "batch=1x3")
    x = np.float32([[1, 2, 3]])
    found = run_frozen(output, "tower_0/prediction", {"batch": x})
    np.testing.assert_allclose(found, x @ KERNEL - MEAN, atol=1e-5)
    export(prefix, tmp_path / "a.onnx", *arguments, "--inputs", "batch")
    export(prefix, tmp_path / "serve", *arguments, "--inputs", "batch", "--format", "saved-model")


def test_old_checkpoints_freeze(shared, tmp_path):
    folder = shared / "data/tf1_artifacts"
    export(folder / "v2_ckpt_regression", tmp_path / "a.pb", "--outputs", "pred")
    expected = run_frozen(folder / "frozen/regression.pb", "pred", {"X": [2.0]})
    np.testing.assert_array_equal(run_frozen(tmp_path / "a.pb", "pred", {"X": [2.0]}), expected)
    export(
        folder / "v1_ckpt_sharded_half_plus_two",
        tmp_path / "b.pb",
        "--outputs",
        "y",
        "--inputs",
        "x=1",
    )
    assert run_frozen(tmp_path / "b.pb", "y", {"x": [10.0]}) == [7.0]
    no_meta = export(
        folder / "v2_ckpt_mnist_no_meta", tmp_path / "c.pb", "--outputs", "y", status=2
    )
    assert "no graph beside it" in no_meta.stderr


@pytest.mark.parametrize(
    ("output", "message"), [("logged", "WriteFile"), ("dropped", "run to run")]
)
def test_a_foreign_graph_that_writes_files_or_draws_numbers_is_refused(tmp_path, output, message):
    with tf.Graph().as_default(), tf.Session() as session:
        y = tf.placeholder(tf.float32, [None, 8]) * tf.Variable(2.0)
        tf.identity(y + tf.random_normal([8]), "dropped")
        with tf.control_dependencies([tf.write_file(str(tmp_path / "ran"), "x")]):
            tf.identity(y, "logged")
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, str(tmp_path / "net"))
    assert (
        message in export(tmp_path / "net", tmp_path / "a.pb", "--outputs", output, status=2).stderr
    )
    assert not (tmp_path / "ran").exists()
