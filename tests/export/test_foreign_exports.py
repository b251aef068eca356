"""Other programs' graphs, compared with what NumPy makes of their weights."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.training.moving_averages import assign_moving_average

from graphkit.export import samples
from graphkit.formats.images import encode_png
from graphkit.tf_private import v1_control_flow
from graphkit.tower.control_flow import use_v1_control_flow
from support.cli import graphkit, graphkit_json, logged, sets, train
from support.imported import arrays, predicted

X = np.random.default_rng(0).normal(size=(3, 4, 4, 2)).astype("f")
MEAN, VARIANCE, GAMMA = np.float32([[5, -1], [4, 9], [2, 3]])
NORMALISED = GAMMA * (X - MEAN) / np.sqrt(VARIANCE + 1e-3)
KERNEL = np.arange(8, dtype="f").reshape(2, 4)


def save(folder, build, saver=tf.train.Saver, bare=False, functional=False):
    """`build` maps the placeholder `x` to what is saved as `y`."""
    with tf.Graph().as_default() as graph, tf.Session() as session:
        if not functional:
            use_v1_control_flow(graph)
        with contextlib.nullcontext() if functional else v1_control_flow():
            tf.identity(build(tf.placeholder(tf.float32, [None, 4, 4, 2], "x")), "y")
        session.run(tf.global_variables_initializer())
        saver().save(session, str(folder / "net"), write_meta_graph=not bare)
        if bare:
            tf.train.write_graph(graph.as_graph_def(), str(folder), bare, bare.endswith("txt"))
    return folder / "net"


def export(source, *flags, status=0, outputs=("--outputs", "y")):
    output = source.parent / "out.pb"
    return graphkit(
        "export-ckpt", source, "--output", output, "--force", *outputs, *flags, status=status
    ).stderr


def result(source, output="y", **feeds):
    with tf.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(
            tf.GraphDef.FromString((source.parent / "out.pb").read_bytes()), name=""
        )
        return session.run(f"{output}:0", {f"{k}:0": v for k, v in ({"x": X} | feeds).items()})


def statistics(names=("moving_mean", "moving_variance"), **options):
    return [
        tf.Variable(v, False, name=f"bn/{n}", **options)
        for v, n in zip((MEAN, VARIANCE), names, strict=True)
    ]


def affine(**options):
    return tf.Variable(GAMMA, name="bn/gamma", **options), tf.Variable(
        0 * GAMMA, name="bn/beta", **options
    )


def fused(x, resource=False, updated=True, names=("moving_mean", "moving_variance")):
    moving = statistics(names, use_resource=resource)
    y, *batch = tf.nn.fused_batch_norm(x, *affine(use_resource=resource))
    for variable, value in zip(moving, batch, strict=True) if updated else ():
        tf.add_to_collection(
            tf.GraphKeys.UPDATE_OPS, tf.assign_sub(variable, (variable - value) * 0.1)
        )
    return y


def unfused(
    x,
    moments=lambda x: tf.nn.moments(x, [0, 1, 2]),
    update=lambda v, b: tf.assign(v, 0.9 * v + 0.1 * b),
):
    batch, (gamma, beta) = moments(x), affine()
    updates = [update(v, tf.reshape(b, [2])) for v, b in zip(statistics("ab"), batch, strict=True)]
    with tf.control_dependencies(updates):
        return tf.nn.batch_normalization(x, *batch, beta, gamma, 1e-3)


def by_hand(x):
    mean = tf.reduce_mean(x, [0, 1, 2])
    return mean, tf.reduce_mean(x * x, [0, 1, 2]) - mean * mean


def switched(x, is_training):
    (mean, variance), (gamma, beta) = statistics(), affine()
    return tf.cond(
        is_training,
        lambda: tf.nn.dropout(tf.nn.fused_batch_norm(x, gamma, beta)[0], rate=0.5),
        lambda: tf.nn.fused_batch_norm(x, gamma, beta, mean, variance, is_training=False)[0],
    )


def chosen_moments(x):
    moving, (gamma, beta), batch = statistics(), affine(), tf.nn.moments(x, [0, 1, 2])
    flag = tf.placeholder_with_default(True, [], "flag")
    moments = tf.cond(flag, lambda: list(batch), lambda: [*map(tf.identity, moving)])
    return tf.nn.batch_normalization(x, *moments, beta, gamma, 1e-3)


def old_dropout(x, keep=0.8):
    keep = tf.convert_to_tensor(keep)
    return x / keep * tf.floor(keep + tf.random_uniform(tf.shape(x)))


def without_bias(variable, value):
    return assign_moving_average(variable, value, 0.9, zero_debias=True)


TRAINING_MODES = {
    "fused, with update ops": lambda x: fused(x, names="ab"),
    "fused, on resources": lambda x: fused(x, resource=True, names="ab"),
    "fused, its updates gone": lambda x: fused(x, updated=False),
    "moments": unfused,
    "moments that keep their axes": lambda x: unfused(
        x, lambda x: tf.nn.moments(x, [0, 1, 2], keepdims=True)
    ),
    "a variance by hand": lambda x: unfused(x, by_hand),
    "averages without bias": lambda x: unfused(x, update=without_bias),
    "a placeholder": lambda x: switched(x, tf.placeholder(tf.bool, [], "flag")),
    "a default of true": lambda x: switched(x, tf.placeholder_with_default(True, [], "flag")),
    "its opposite": lambda x: switched(x, ~tf.placeholder_with_default(False, [], "testing")),
    "a variable": lambda x: switched(x, tf.Variable(True, False).value()),
    "a number": lambda x: switched(x, tf.placeholder_with_default(1, [], "phase") > 0),
    "a constant": lambda x: switched(x, tf.constant(True)),
    "moments under a condition": chosen_moments,
    "dropout": lambda x: tf.nn.dropout(fused(x), rate=0.3),
    "old dropout": lambda x: old_dropout(fused(x)),
    "a dropout's default": lambda x: old_dropout(fused(x), tf.placeholder_with_default(0.5, [])),
    "a dropout's variable": lambda x: old_dropout(fused(x), tf.Variable(0.5, False)),
}


@pytest.mark.parametrize("bare", [False, "graph.pbtxt"])
@pytest.mark.parametrize("mode", TRAINING_MODES)
def test_training_mode_is_converted(tmp_path, mode, bare):
    net = save(tmp_path, TRAINING_MODES[mode], bare=bare)
    assert "Taken out of training mode" in export(net)
    np.testing.assert_allclose(result(net), NORMALISED, atol=1e-5)


def predict(net, *flags):
    data = arrays(net.parent / "x.npz", x=X)
    return predicted(net, data, net.parent, "--set", "model.outputs=[y]", *flags)["y"]


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("mode", TRAINING_MODES)
def test_predict_leaves_training_mode_as_an_export_does(tmp_path, mode, functional):
    net = save(tmp_path, TRAINING_MODES[mode], functional=functional)
    np.testing.assert_allclose(predict(net), NORMALISED, atol=1e-5)


def test_as_built_keeps_the_batchs_statistics_in_predict_and_in_a_stages_export(tmp_path):
    net = save(tmp_path, fused)
    expected = GAMMA * (X - X.mean((0, 1, 2))) / np.sqrt(X.var((0, 1, 2)) + 1e-3)
    np.testing.assert_allclose(predict(net, "--set", "model.as_built=true"), expected, atol=1e-4)
    for flags, wanted in (([], NORMALISED), (["--as-built"], expected)):
        export(net, "--stage", net, "--set", "model.outputs=[y]", *flags, outputs=())
        np.testing.assert_allclose(result(net), wanted, atol=1e-4)


def test_statistics_that_were_never_updated_are_refused(tmp_path):
    def layer(x):
        for name, value in (("moving_mean", 0), ("moving_variance", 1)):
            tf.Variable(np.full(2, value, "f"), False, name=f"bn/{name}")
        return tf.nn.fused_batch_norm(x, *affine())[0]

    net, data = save(tmp_path, layer), arrays(tmp_path / "x.npz", x=X)
    assert "never updated" in export(net, status=2) and not (tmp_path / "out.pb").exists()
    flags = ["--output", tmp_path / "out", "--set", "model.outputs=[y]"]
    assert "model.as_built=true" in graphkit("predict", net, data, *flags, status=2).stderr
    expected = GAMMA * (X - X.mean((0, 1, 2))) / np.sqrt(X.var((0, 1, 2)) + 1e-3)
    np.testing.assert_allclose(predict(net, "--set", "model.as_built=true"), expected, atol=1e-4)


def test_a_dropout_level_that_the_user_gives_for_inference_is_kept(tmp_path):
    net = save(
        tmp_path, lambda x: old_dropout(affine()[0] * x, tf.placeholder("float", [], "keep"))
    )
    factors = predict(net, "--set", "model.inference={keep: 0.5}") / (GAMMA * X)
    assert set(factors.round(3).flat) == {0, 2}


def test_updates_that_a_converted_graph_waited_for_are_not_warned_of(tmp_path):
    net, data = save(tmp_path, unfused), arrays(tmp_path / "x.npz", x=X)
    flags = ["--output", tmp_path / "out", "--set", "model.outputs=[y]"]
    assert "Warning" not in graphkit("predict", net, data, *flags).stderr


@pytest.mark.parametrize("case", ["updated", "not updated", "frozen"])
def test_a_run_validates_with_moving_statistics_only_if_they_keep_up(tmp_path, case):
    net = save(tmp_path, lambda x: fused(x, updated=case == "updated"))
    data, run = arrays(tmp_path / "rows.npz", x=X, label=0 * X), tmp_path / "run"
    flags = sets(model__outputs="[y]", model__loss="squared_error", optimizer__learning_rate=0)
    flags += sets(optimizer__freeze="[bn/moving*]") if case == "frozen" else []
    flags += ["--data", data, "--val-data", data, "--batch-size", 3]
    said = train(net, run, *flags, "--steps", 1).stderr
    assert ("does not update bn/moving_mean" in said) == (case == "not updated")
    mean, variance = X.mean((0, 1, 2)), X.var((0, 1, 2))
    if case == "updated":
        unbiased = X.var((0, 1, 2), ddof=1)
        mean, variance = 0.9 * MEAN + 0.1 * mean, 0.9 * VARIANCE + 0.1 * unbiased
    elif case == "frozen":
        mean, variance = MEAN, VARIANCE
    expected = GAMMA * (X - mean) / np.sqrt(variance + 1e-3)
    assert logged(run, "val")[0]["loss"] == pytest.approx(np.mean(expected**2), rel=1e-4)
    np.testing.assert_allclose(predicted(run, data, tmp_path)["y"], expected, atol=1e-4)
    train(net, run, *flags, "--steps", 2)


def test_a_run_from_before_as_built_goes_on_and_predicts_as_it_did(tmp_path):
    """Its checkpoint lacks the moving statistics, which nothing in its graph used."""
    net = save(tmp_path, lambda x: fused(x, updated=False))
    data, run = arrays(tmp_path / "rows.npz", x=X, label=0 * X), tmp_path / "run"
    model = sets(model__outputs="[y]", model__loss="squared_error", optimizer__learning_rate=0)
    flags = ["--data", data, "--val-data", data, "--batch-size", 3, *model]
    train(net, run, *flags, "--steps", 1, "--set", "model.as_built=true")
    for file, key in (
        ("config.yaml", b"  as_built: true\n"),
        ("checkpoints/model.ckpt-1.json", b'"as_built": true,'),
        ("checkpoints/model.graphkit", b'"as_built": true,'),
    ):
        content = (run / file).read_bytes()
        assert key in content
        (run / file).write_bytes(content.replace(key, b" " * (len(key) - 1) + b"\n"))
    expected = GAMMA * (X - X.mean((0, 1, 2))) / np.sqrt(X.var((0, 1, 2)) + 1e-3)
    np.testing.assert_allclose(predicted(run, data, tmp_path)["y"], expected, atol=1e-4)
    train(net, run, *flags, "--steps", 2)
    graphkit("train", "--run-dir", run, "--steps", 3)
    scores = [line["loss"] for line in logged(run, "val")]
    assert scores == pytest.approx([np.mean(expected**2)] * 3, rel=1e-4)


def test_a_condition_of_functions_is_converted_and_its_switch_can_still_be_fed(tmp_path):
    net = save(tmp_path, TRAINING_MODES["a default of true"], functional=True)
    export(net)
    np.testing.assert_allclose(result(net, flag=True), NORMALISED, atol=1e-5)


def test_batch_statistics_without_moving_ones_need_as_built(tmp_path):
    net = save(tmp_path, lambda x: tf.nn.fused_batch_norm(x, *affine())[0])
    assert "depends on the others in its batch" in export(net, status=2)
    assert "depends on the others" in export(net, "--as-built")
    expected = GAMMA * (X - X.mean((0, 1, 2))) / np.sqrt(X.var((0, 1, 2)) + 1e-3)
    np.testing.assert_allclose(result(net), expected, atol=1e-4)
    assert "--as-built" in export(
        net, "--stage", net, "--set", "model.outputs=[y]", outputs=(), status=2
    )


def test_an_examples_own_statistics_stay_and_other_mixing_is_reported(tmp_path):
    net = save(tmp_path, lambda x: affine()[0] * (x - tf.nn.moments(x, [1, 2], keepdims=True)[0]))
    assert export(net) == ""
    np.testing.assert_allclose(result(net), GAMMA * (X - X.mean((1, 2), keepdims=True)), atol=1e-5)
    assert "depends on the others" in export(
        save(tmp_path, lambda x: affine()[0] * x / tf.reduce_max(x))
    )


def product(x, partitioner=None):
    def start(shape, dtype, partition_info=None):
        row, column = partition_info.var_offset if partition_info else (0, 0)
        return KERNEL[row : row + shape[0], column : column + shape[1]]

    kernel = tf.get_variable("fc/kernel", [2, 4], initializer=start, partitioner=partitioner)
    return tf.tensordot(x, tf.convert_to_tensor(kernel), 1) + tf.get_variable(
        "fc/bias", initializer=1.0
    )


def swapped():
    kernel, bias = tf.global_variables()
    tf.train.Saver({"pretrained": kernel})
    return tf.train.Saver({"fc/bias": kernel, "fc/kernel": bias})


def averaged():
    average = tf.train.ExponentialMovingAverage(0.9)
    return tf.train.Saver(average.variables_to_restore())


@pytest.mark.parametrize(
    ("partitioner", "saver"),
    [
        (tf.fixed_size_partitioner(3, axis=1), tf.train.Saver),
        (tf.fixed_size_partitioner(2), lambda: tf.train.Saver(sharded=True)),
        (None, swapped),
        (None, averaged),
        (
            None,
            lambda: tf.train.Saver(
                {f"old/{v.op.name}": v for v in tf.global_variables()}, write_version=1
            ),
        ),
    ],
)
def test_values_are_found_where_the_saver_put_them(tmp_path, partitioner, saver):
    export(net := save(tmp_path, lambda x: product(x, partitioner), saver))
    np.testing.assert_allclose(result(net), X @ KERNEL + 1, atol=1e-5)


def test_a_graph_elsewhere_and_other_names_are_given_by_flags(tmp_path):
    net = save(tmp_path, product, bare="model.pb")
    assert "--graph, such as model.pb" in export(net, status=2)
    np.savez(tmp_path / "other.npz", **{"dense/kernel": 2 * KERNEL, "dense/bias": np.float32(1)})
    other, graph = tmp_path / "other.npz", ["--graph", tmp_path / "model.pb"]
    assert "--rename" in export(other, *graph, status=2)
    export(other, *graph, "--rename", "dense=fc")
    np.testing.assert_allclose(result(net), 2 * X @ KERNEL + 1, atol=1e-5)
    frozen = (tmp_path / "out.pb").rename(tmp_path / "frozen.pb")
    assert "is frozen" in export(net, "--graph", frozen, status=2)
    np.savez(other, **{"fc/kernel": KERNEL.T, "fc/bias": np.float32(1)})
    assert "but [4, 2] in the checkpoint" in export(other, *graph, status=2)


TENSORFLOW_2 = """
import sys, numpy as np, tensorflow as tf, keras, tf_keras
folder = sys.argv[1]
kernel, norm = np.arange(8, dtype="f").reshape(2, 4), np.float32([[2, 3], [0, 0], [5, -1], [4, 9]])
spec = [tf.TensorSpec([None, 4, 4, 2], name="x")]
for version, factor in (("9", 0), ("10", 1)):
    module = tf.Module()
    module.w, module.rounds = tf.Variable(factor * kernel / 8), tf.Variable(3)
    @tf.function
    def doubled(y):
        for _ in tf.range(module.rounds):
            y = y + y
        return y
    def serve(x):
        w = tf.cond(tf.size(x) > 0, lambda: module.w, lambda: -module.w)
        return {"scores": doubled(x @ w), "total": tf.reduce_sum(x, [1, 2, 3])}
    signature = tf.function(serve, input_signature=spec, autograph=False)
    tf.saved_model.save(module, f"{folder}/versions/{version}", signature)
tf.saved_model.save(module, f"{folder}/unsigned")
for library in (keras, tf_keras):
    layers = library.layers
    x = layers.Input((4, 4, 2), name="x")
    y = layers.Dropout(0.5)(layers.BatchNormalization()(x))
    y = layers.Dense(4, use_bias=False, name="scores")(y)
    model = library.Model(x, {"scores": y})
    model.set_weights([*norm, kernel])
    model.export(f"{folder}/{library.__name__}")
"""


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    """SavedModels of TensorFlow 2."""
    folder = tmp_path_factory.mktemp("tf2")
    (folder / "make.py").write_text(TENSORFLOW_2)
    subprocess.run([sys.executable, folder / "make.py", folder], check=True, capture_output=True)
    return folder


@pytest.mark.parametrize(
    ("name", "expected"),
    [("versions", X @ KERNEL), ("keras", NORMALISED @ KERNEL), ("tf_keras", NORMALISED @ KERNEL)],
)
@pytest.mark.slow
def test_tensorflow_2s_saved_models_export_and_predict(second, tmp_path, name, expected):
    export(second / name, outputs=())
    np.testing.assert_allclose(result(second / name, "scores"), expected, atol=1e-4)
    report = graphkit_json(
        "export-ckpt", second / name, "--outputs", "scores", "--output", tmp_path / "a.onnx"
    )
    assert [each["name"] for each in report["inputs"] + report["outputs"]] == ["x", "scores"]
    np.savez(tmp_path / "x.npz", x=X)
    graphkit("predict", second / name, tmp_path / "x.npz", "--output", tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "outputs.npz")["scores"], expected, atol=1e-4)


@pytest.mark.slow
def test_a_model_without_a_signature_says_so(second):
    assert "without a signature" in export(second / "unsigned", outputs=(), status=2)


def pyramid(x):
    factor, scale = tf.placeholder(tf.float32, [], "factor"), tf.Variable(2.0)
    step = lambda side, total: (side * factor, total + side * scale)  # noqa: E731
    return x * tf.while_loop(lambda side, _: side > 4, step, [16.0, 0.0])[1]


def test_an_endless_loop_on_made_up_inputs_is_stopped_and_real_ones_are_taken(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(samples, "TIME_LIMITS", (0.5, 60))
    net = save(tmp_path, pyramid)
    said = export(net, status=2)
    assert "does not finish" in said and "factor = 1.0" in said and "--sample" in said
    np.savez(tmp_path / "real.npz", x=X, factor=0.7)
    for sample in ("factor=0.5", tmp_path / "real.npz"):
        export(net, "--sample", sample)
        np.testing.assert_allclose(result(net, factor=0.5), X * 2 * (16 + 8), rtol=1e-6)
    assert "Did you mean" in export(net, "--sample", "factr=1", status=2)
    assert "the shape [2]" in export(net, "--sample", "factor=[1, 2]", status=2)


def test_an_encoded_picture_or_a_valid_range_can_be_given(tmp_path):
    def decoding(x):
        picture = tf.image.decode_png(tf.placeholder(tf.string, [], "png"))
        return tf.Variable(2.0) * tf.cast(picture, tf.float32)

    net = save(tmp_path, decoding)
    assert "--sample" in export(net, status=2)
    (tmp_path / "a.png").write_bytes(encode_png(np.uint8([[1, 2]])))
    export(net, "--sample", f"png={tmp_path / 'a.png'}")
    net = save(tmp_path, lambda x: tf.Variable(2.0) * tf.log(x - 1))
    assert "NaN" in (said := export(net, status=2)) and "--sample" in said
    np.save(tmp_path / "x.npy", 2 + X**2)
    export(net, "--sample", f"x={tmp_path / 'x.npy'}")
    np.testing.assert_allclose(result(net, x=2 + X**2), 2 * np.log1p(X**2), atol=1e-5)


def test_a_condition_that_is_no_mode_stays_an_input(tmp_path):
    def pooled(x):
        x *= tf.Variable(2.0)
        wanted = tf.placeholder(tf.bool, [], "pool")
        return tf.cond(wanted, lambda: tf.reduce_mean(x, 0, keepdims=True), lambda: x)

    export(net := save(tmp_path, pooled))
    np.testing.assert_allclose(result(net, pool=True), 2 * X.mean(0, keepdims=True), atol=1e-6)


def test_a_placeholder_from_before_partial_shapes_is_no_scalar(tmp_path):
    source = save(tmp_path, product)
    meta = tf.MetaGraphDef.FromString((tmp_path / "net.meta").read_bytes())
    meta.graph_def.versions.producer = 21
    meta.graph_def.node[0].attr["shape"].shape.Clear()
    (tmp_path / "net.meta").write_bytes(meta.SerializeToString())
    export(source)
    np.testing.assert_allclose(result(source), X @ KERNEL + 1, atol=1e-5)
