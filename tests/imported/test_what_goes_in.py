"""Pictures, switches, statistics, sessions and the step reach a model as its author gave them."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from PIL import Image

from graphkit.tf1_shim.behaviour import tensorflow_1
from support.cli import graphkit, graphkit_json, logged, sets, stored
from support.imported import W, X, arrays, fit, function, predicted

PICTURE = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
SCALED = "tf.image.convert_image_dtype({}, tf.float32)"


@pytest.mark.parametrize(
    ("picture", "mean"),
    [
        (SCALED.format("tf.image.random_flip_left_right(image)"), PICTURE.mean() / 255),
        (
            SCALED.format("tf.image.crop_to_bounding_box(image, 2, 2, 4, 4)"),
            PICTURE[2:6, 2:6].mean() / 255,
        ),
        (SCALED.format("tf.map_fn(tf.image.rot90, image)"), PICTURE.mean() / 255),
        (SCALED.format("tf.image.adjust_brightness(image, 1.0)"), 1.0),
        # The other use needs floats, so the whole function gets those.
        (
            SCALED.format("tf.pad(image, [[0, 0], [8, 0], [0, 0], [0, 0]])")
            + " + 0 * tf.nn.l2_loss(image)",
            PICTURE.mean() / 510,
        ),
        ("(image - 128) / 128", PICTURE.mean() / 128 - 1),  # which in bytes would wrap around
        ("tf.to_float(image) / 2", PICTURE.mean() / 2),
    ],
)
def test_bytes_stay_bytes_if_the_code_takes_them(tmp_path, picture, mean):
    body = f"return {{'loss': tf.reduce_mean({picture}) * tf.Variable(1.0)}}"
    data = arrays(tmp_path / "data.npz", image=np.stack([PICTURE] * 8))
    fit(function(tmp_path, body, "image"), tmp_path, *sets(optimizer__learning_rate=0), data=data)
    seen = [logged(tmp_path / "run", split)[0]["loss"] for split in ("train", "val")]
    assert seen == pytest.approx([mean, mean], abs=1e-5)


def save(folder, build, frozen=False):
    """The graph of `build`, as a checkpoint's .meta or frozen at `logits`."""
    with tensorflow_1(), tf.Graph().as_default(), tf.Session() as session:
        build()
        session.run(tf.global_variables_initializer())
        if not frozen:
            return tf.train.Saver().save(session, str(folder / "net")) + ".meta"
        graph = tf.graph_util.convert_variables_to_constants(session, session.graph_def, ["logits"])
    (folder / "net.pb").write_bytes(graph.SerializeToString())
    return folder / "net.pb"


def colour_means(folder, scale=lambda image: image):
    """A saved graph that gives the mean of each channel, and class folders with PICTURE."""

    def build():
        image = scale(tf.placeholder(tf.float32, [None, 8, 8, 3], "image"))
        tf.multiply(tf.reduce_mean(image, [1, 2]), tf.Variable(np.ones(3, "f"), name="w"), "logits")

    for name in ("a/1.png", "a/2.png", "b/1.png", "b/2.png"):
        (folder / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PICTURE).save(folder / "photos" / name)
    return save(folder, build), folder / "photos"


MEANS = PICTURE.mean((0, 1))


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        ("0..255", MEANS),
        ("0..1", MEANS / 255),
        ("-1..1", MEANS / 127.5 - 1),
        ("imagenet", (MEANS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]),
        ("caffe", MEANS[::-1] - [103.939, 116.779, 123.68]),
        ("{mean: [1, 2, 3], std: [2], bgr: true}", (MEANS[::-1] - [1, 2, 3]) / 2),
    ],
)
def test_a_saved_graph_takes_pictures_in_the_range_that_is_given(tmp_path, pixels, expected):
    net, photos = colour_means(tmp_path)
    found = predicted(net, photos, tmp_path, *sets(model__pixels__image=pixels))["logits"]
    np.testing.assert_allclose(found[0], expected, atol=1e-4)


def test_without_the_range_pictures_are_refused_and_with_it_an_export_includes_it(tmp_path):
    net, photos = colour_means(tmp_path)
    said = graphkit("predict", net, photos, "--output", tmp_path / "out", status=2).stderr
    assert "--set model.pixels.image=RANGE" in said and "0..1, -1..1, imagenet" in said
    keys = sets(model__loss="cross_entropy", optimizer__learning_rate=0)
    assert "model.pixels.image" in fit(net, tmp_path, *keys, data=photos, status=2).stderr
    fit(net, tmp_path, *keys, *sets(model__pixels__image="0..1"), data=photos)
    graphkit("export-ckpt", tmp_path / "run", "--output", tmp_path / "out.pb")
    found = predicted(tmp_path / "out.pb", photos, tmp_path)["logits"]
    np.testing.assert_allclose(found[0], MEANS / 255, atol=1e-5)


def test_a_graph_that_scales_its_own_pictures_needs_no_range(tmp_path):
    net, photos = colour_means(tmp_path, lambda image: image / 255)
    np.testing.assert_allclose(
        predicted(net, photos, tmp_path)["logits"][0], MEANS / 255, atol=1e-5
    )


@pytest.mark.parametrize(
    "kept",
    [
        "tf.layers.dropout(x, 0.5, training=tf.placeholder_with_default(False, [], 'phase'))",
        "tf.layers.dropout(x, 0.5, training=tf.placeholder_with_default(True, [], 'phase'))",
        "tf.layers.dropout(x, 0.5, training=tf.placeholder(tf.bool, [], 'phase'))",
        "tf.layers.dropout(x, 0.5, training=tf.Variable(False, False, name='phase'))",
        "tf.cond(tf.placeholder_with_default(True, [], 'testing'), "
        "lambda: x, lambda: tf.nn.dropout(x, 0.5))",
        "tf.nn.dropout(x, tf.placeholder_with_default(0.5, [], 'keep'))",
    ],
)
def test_a_training_switch_is_set_whatever_its_default(tmp_path, kept):
    body = f"return {{'loss': tf.Variable(1.0) ** 2, 'dropped': tf.nn.zero_fraction({kept})}}"
    data = arrays(tmp_path / "data.npz", x=np.ones((8, 200), "f"))
    fit(function(tmp_path, body, "x"), tmp_path, data=data)
    train, val = (logged(tmp_path / "run", split)[0]["dropped"] for split in ("train", "val"))
    assert train == pytest.approx(0.5, abs=0.05) and val == 0


@pytest.mark.parametrize("fused", [False, True])
def test_a_frozen_graph_trains_on_its_stored_statistics_and_keeps_its_dropout(tmp_path, fused):
    def build():
        from tf_keras.api._v1.keras.__internal__.legacy import layers

        x, phase = (
            tf.placeholder(tf.float32, [None, 1, 1, 50], "x"),
            tf.placeholder(tf.bool, [], "phase"),
        )
        mean = tf.constant_initializer(3)
        x = layers.batch_normalization(x, moving_mean_initializer=mean, training=phase, fused=fused)
        tf.reshape(layers.dropout(x, 0.5, training=phase), [-1, 50], "logits")

    # The stored statistics turn 4 into 1, and dropout that into 0 or 2. The batch's would give 0.
    data = arrays(
        tmp_path / "data.npz", x=np.full((8, 1, 1, 50), 4, "f"), label=np.zeros((8, 50), "f")
    )
    keys = sets(model__loss="squared_error", optimizer__learning_rate=0)
    fit(save(tmp_path, build, frozen=True), tmp_path, *keys, data=data)
    train, val = (logged(tmp_path / "run", split)[0]["loss"] for split in ("train", "val"))
    assert train == pytest.approx(2, abs=0.3) and val == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "lines",
    [
        "tf.Session().run(w.assign([1, 2, 3]))",
        "with tf.Session() as session: w.load([1, 2, 3], session)",
        "tf.InteractiveSession(); w.assign([1, 2, 3]).eval()",
        "tf.Session().__enter__(); w.assign([7, 7, 7]).eval(); w.assign([1, 2, 3]).eval()",
    ],
)
def test_what_the_code_sets_in_a_session_is_the_start_and_no_session_leaks(tmp_path, lines):
    body = f"""
        assert tf.get_default_session() is None
        w = tf.Variable(tf.zeros(3), name="w")
        {lines}
        return {{"loss": tf.reduce_mean(x * w)}}
    """
    fit(function(tmp_path, body), tmp_path)
    assert logged(tmp_path / "run")[0]["loss"] == pytest.approx((X * [1, 2, 3]).mean())
    assert tf.get_default_session() is None


def test_inference_reads_the_step_that_training_reached(tmp_path):
    body = """
        step = tf.to_float(tf.train.get_or_create_global_step())
        return {"loss": tf.reduce_mean(x * tf.Variable(1.0)), "scaled": x * step}
    """
    assert "Warning" not in fit(function(tmp_path, body), tmp_path, steps=3).stderr
    found = predicted(tmp_path / "run", tmp_path / "data.npz", tmp_path)["scaled"]
    np.testing.assert_allclose(found, 3 * X)


@pytest.mark.parametrize("on_the_side", [False, True])
def test_a_constraint_holds_under_graphkits_own_optimiser(tmp_path, on_the_side):
    made = "w = tf.Variable([0.5, -1.0, 2.0], name='w'"
    clip = "tf.clip_by_value(w, -0.9, 0.9)"
    made += f"); w.assign({clip})" if on_the_side else f", constraint=lambda w: {clip})"
    body = f"{made}\nreturn {{'loss': tf.reduce_sum(w)}}"
    fit(function(tmp_path, body), tmp_path, "--towers", 2, "--variables", "replicated", steps=2)
    np.testing.assert_allclose(stored(tmp_path / "run")["w"], [0.3, -0.9, 0.8], rtol=1e-5)


def test_channels_first_trains_on_a_cpu_as_channels_last_does(tmp_path):
    body = """
        first = LAYOUT == "NCHW"
        steps = [1, 1, 2, 2] if first else [1, 2, 2, 1]
        x = tf.transpose(x, [0, 3, 1, 2]) if first else x
        kernel = tf.get_variable("kernel", [3, 2, 3, 4])
        y = tf.nn.conv2d(x, kernel, steps, "SAME", data_format=LAYOUT)
        y = tf.nn.conv2d_transpose(y, kernel, tf.shape(x), steps, "SAME", data_format=LAYOUT)
        pools = [pool(y, steps, steps, "SAME", LAYOUT) for pool in (tf.nn.max_pool, tf.nn.avg_pool)]
        return {"loss": tf.reduce_mean(pools[0] * pools[1])}
    """
    data = arrays(
        tmp_path / "data.npz", x=np.random.default_rng(0).normal(size=(8, 6, 10, 3)).astype("f")
    )
    kernels = []
    for layout in ("NHWC", "NCHW"):
        fit(
            function(tmp_path / layout, body.replace("LAYOUT", repr(layout)), "x"),
            tmp_path / layout,
            data=data,
            steps=2,
        )
        kernels.append(stored(tmp_path / layout / "run")["kernel"])
    np.testing.assert_allclose(*kernels, atol=1e-6)


def test_a_run_of_the_earlier_release_goes_on_as_it_was_trained(tmp_path):
    """It took no notice of the model's optimiser, and added the penalties that that left out."""
    body = """
        w = tf.get_variable("w", initializer=[0.5, -1.0, 2.0], regularizer=tf.nn.l2_loss)
        loss = tf.reduce_sum(w)
        tf.train.AdamOptimizer(5.0).minimize(loss)
        return {"loss": loss, "z": x * w}
    """
    stage, run = function(tmp_path, body), tmp_path / "run"
    fit(stage, tmp_path, *sets(model__conventions=1))
    for file, keys in [
        ("config.yaml", [b"  conventions: 1\n", b"  own_optimizer: false\n"]),
        ("checkpoints/model.ckpt-1.json", [b'"conventions": 1,', b'"own_optimizer": false,']),
    ]:
        content = (run / file).read_bytes()
        assert all(key in content for key in keys)
        (run / file).write_bytes(content.replace(keys[0], b"").replace(keys[1], b""))
    fit(stage, tmp_path, steps=2)
    graphkit("train", "--run-dir", run, "--steps", 3)
    np.testing.assert_allclose(stored(run)["w"], (W + 1) * 0.9**3 - 1, rtol=1e-5)
    assert graphkit_json("evaluate", run)["metrics"]["regularization"] > 0


def test_a_model_fn_needs_the_range_too_and_is_not_scaled_twice(tmp_path):
    body = f"""
        seen = tf.reduce_mean({SCALED.format("features")} + 0 * tf.nn.l2_loss(features))
        return {{"loss": seen * tf.Variable(1.0)}}
    """
    stage, (_, photos) = function(tmp_path, body, "features, labels"), colour_means(tmp_path)
    assert "model.pixels.image" in fit(stage, tmp_path, data=photos, status=2).stderr
    fit(stage, tmp_path, *sets(model__pixels__image="0..1"), data=photos)
    assert logged(tmp_path / "run")[0]["loss"] == pytest.approx(PICTURE.mean() / 255)
