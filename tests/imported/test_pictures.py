"""Every picture reaches a model, with all that it holds, in the model's layout and numbering."""

import json

import cv2
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
import tifffile
from PIL import Image

from support.cli import graphkit, graphkit_json, sets, train
from support.imported import arrays, everything, function, predicted, sources

AS_BYTES = sets(model__pixels__image="0..255")
MEAN = 'return {"loss": tf.reduce_mean(image * tf.get_variable("w", []))}'
_rng = np.random.default_rng(0)
RGB = _rng.integers(0, 256, (6, 8, 3), np.uint8)
DEEP = _rng.integers(7700, 7910, (6, 8, 3), np.uint16)


def saved(folder, shape, build=tf.identity, dtype=tf.float32):
    """A checkpoint's .meta with the input `image`, whose output `logits` is `build` of it."""
    with tf.Graph().as_default(), tf.Session() as session:
        image = tf.cast(tf.placeholder(dtype, [None, *shape], "image"), tf.float32)
        tf.multiply(build(image), tf.get_variable("one", initializer=1.0), "logits")
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, str(folder / "model"))
    return folder / "model.meta"


def put(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(values)).save(path, **options)
    return path


def seen(folder, data, shape, *flags, dtype=tf.float32):
    """What a graph with an input of `shape` gets from `data`."""
    return predicted(saved(folder, shape, dtype=dtype), data, folder, *flags)["logits"]


def refusal(folder, data, shape, *flags, dtype=tf.float32):
    model = saved(folder, shape, dtype=dtype)
    result = graphkit("predict", model, data, "--output", folder / "out", *flags, status=2)
    return " ".join(result.stderr.split())


# Depth and type


@pytest.mark.parametrize(
    "name", ["grey.png", "grey.tif", "grey.pgm", "rgb.png", "rgb.tif", "rgb.ppm", "rgb.jp2"]
)
def test_sixteen_bits_keep_every_level(tmp_path, name):
    values = np.tile(DEEP if name.startswith("rgb") else DEEP[..., :1], (8, 8, 1))
    lossless = [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if "jp2" in name else []
    cv2.imwrite(str(tmp_path / name), values[..., ::-1], lossless)
    got = everything(tmp_path / name, "image")["image"][0]
    np.testing.assert_allclose(got, np.broadcast_to(values / 257, got.shape), rtol=1e-6)


def test_convert_image_dtype_scales_sixteen_bits_to_one(tmp_path):
    body = """
    unit = tf.image.convert_image_dtype(image, tf.float32)
    return {"loss": tf.reduce_mean(unit * tf.get_variable("w", [])), "unit": unit}
    """
    stage, file = function(tmp_path, body, "image"), put(tmp_path / "a.png", DEEP[..., 0])
    train(stage, tmp_path / "run", "--data", file, "--steps", 1, "--batch-size", 1)
    foreign = arrays(tmp_path / "weights.npz", w=np.float32(1))
    for model, flags in ((tmp_path / "run", []), (foreign, ["--stage", stage])):
        got = predicted(model, file, tmp_path, *flags)["unit"]
        np.testing.assert_allclose(got[0, ..., 0], DEEP[..., 0] / 65535, rtol=1e-5)


def test_a_graph_gets_counts_or_a_window_as_asked_and_bytes_are_not_crushed(tmp_path):
    file, shape = put(tmp_path / "a.png", DEEP[..., 0]), [6, 8, 1]
    counts = seen(tmp_path, file, shape, *sets(model__pixels__image="0..65535"))
    np.testing.assert_allclose(counts[0], DEEP[..., :1], rtol=1e-6)
    assert (seen(tmp_path, file, shape, dtype=tf.uint16)[0] == DEEP[..., :1]).all()
    window = sets(data__levels="[7700, 7955]")
    assert (seen(tmp_path, file, shape, *window, dtype=tf.uint8)[0] == DEEP[..., :1] - 7700).all()
    assert "16-bit values from 77" in refusal(tmp_path, file, shape, dtype=tf.uint8)


@pytest.mark.parametrize(
    ("dtype", "bands"), [("f4", 1), ("i2", 1), ("f4", 3), ("u1", 4), ("f4", 6)]
)
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_a_tiff_of_any_type_and_bands_arrives_as_stored(tmp_path, dtype, bands, planar):
    values = _rng.uniform(0 if dtype == "u1" else -1000, 250, (6, 8, bands)).astype(dtype)
    stored = np.moveaxis(values, 2, 0) if planar == "separate" else values
    layout = {"planarconfig": planar, "photometric": "rgb", "extrasamples": [0] * (bands - 3)}
    tifffile.imwrite(tmp_path / "a.tif", stored.squeeze(), **(layout if bands > 1 else {}))
    assert (everything(tmp_path / "a.tif", "image")["image"][0] == values).all()


@pytest.mark.parametrize(
    ("dtype", "bands", "options"),
    [
        ("u2", 3, {"planarconfig": "separate", "photometric": "rgb"}),
        ("f4", 1, {"byteorder": ">", "compression": "zlib"}),
        ("u4", 1, {}),
        ("i1", 1, {}),
        ("u2", 1, {"photometric": "miniswhite"}),
    ],
)
def test_tiffs_that_pillow_misreads_keep_their_values(tmp_path, dtype, bands, options):
    values = np.arange(-24 * bands, 24 * bands).reshape(bands, 6, 8).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", values.squeeze(), **options)
    values = 65535 - values if options.get("photometric") == "miniswhite" else values
    got = everything(tmp_path / "a.tif", "image", overrides=["data.levels=[0, 255]"])["image"]
    np.testing.assert_allclose(got[0, ..., :bands], np.moveaxis(values, 0, 2), rtol=1e-6)


def test_floats_are_scaled_only_from_given_levels(tmp_path):
    file, unit = (
        put(tmp_path / "a.tif", np.float32([[0.25, 0.5]])),
        sets(model__pixels__image="0..1"),
    )
    assert "data.levels" in refusal(tmp_path, file, [1, 2, 1], *unit)
    got = seen(tmp_path, file, [1, 2, 1], *unit, *sets(data__levels="[0, 1]"))
    np.testing.assert_allclose(got.ravel(), [0.25, 0.5], rtol=1e-6)


def test_a_deep_picture_in_a_record_or_after_plain_ones_keeps_its_levels(tmp_path):
    put(tmp_path / "mixed/0.png", RGB)
    file = put(tmp_path / "mixed/1.png", DEEP[..., 0])
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        example = tf.train.Example()
        example.features.feature["image"].bytes_list.value.append(file.read_bytes())
        writer.write(example.SerializeToString())
    mixed, record = (everything(tmp_path / n, "image")["image"] for n in ("mixed", "a.tfrecord"))
    assert (mixed[0] == RGB).all()
    for got in (mixed[1], record[0]):
        np.testing.assert_allclose(got[..., 1], DEEP[..., 0] / 257, rtol=1e-6)


@pytest.mark.parametrize("name", ["stack.tif", "moving.gif", "moving.png"])
def test_several_frames_in_one_file_are_refused(tmp_path, name):
    put(tmp_path / name, RGB, save_all=True, append_images=[Image.fromarray(255 - RGB)])
    assert "has 2 frames" in refusal(tmp_path, tmp_path / name, [6, 8, 3], *AS_BYTES)


def test_a_value_that_is_not_finite_is_named_unless_the_model_looks_for_it(tmp_path):
    values = np.ones((3, 1, 2, 1), "f4")
    values[2, 0, 1] = np.nan
    data, file = (
        arrays(tmp_path / "a.npz", image=values),
        put(tmp_path / "a.tif", values[2, ..., 0]),
    )
    assert "a.npz, row 2: 'image' holds NaN" in refusal(tmp_path, data, [1, 2, 1])
    assert "row 0 and column 1" in refusal(tmp_path, file, [1, 2, 1], *AS_BYTES)
    model = saved(tmp_path, [1, 2, 1], lambda x: tf.where(tf.is_nan(x), tf.zeros_like(x), x))
    assert predicted(model, data, tmp_path)["logits"].ravel().tolist() == [1, 1, 1, 1, 1, 0]


# Transparency


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(("ink", "expected"), [(0, [0, 127, 255]), (255, [255, 128, 0])])
def test_a_drawing_in_alpha_shows_on_a_contrasting_ground(tmp_path, mode, ink, expected):
    picture = Image.fromarray(np.uint8([[[ink] * 3 + [alpha] for alpha in (255, 128, 0)]]))
    (picture.quantize() if mode == "P" else picture.convert(mode)).save(tmp_path / "a.png")
    assert everything(tmp_path / "a.png", "image")["image"][0, 0, :, 0].tolist() == expected


def test_alpha_is_given_to_a_model_that_takes_it_and_can_be_ignored(tmp_path):
    rgba = np.dstack([RGB, RGB[..., 0]])
    file = put(tmp_path / "a.png", rgba)
    assert (seen(tmp_path, file, [6, 8, 4], *AS_BYTES)[0] == rgba).all()
    assert (everything(file, "image", overrides=["data.transparency=ignore"])["image"] == RGB).all()
    unset = put(tmp_path / "b.png", np.dstack([RGB, np.zeros((6, 8), "u1")]))
    assert (everything(unset, "image")["image"] == RGB).all()


# Layouts

GREY = np.asarray(Image.fromarray(RGB).convert("L"))
LAYOUTS = {
    (3, 6, 8): RGB.transpose(2, 0, 1),
    (3, None, None): RGB.transpose(2, 0, 1),
    (1, 6, 8): GREY[None],
    (6, 8): GREY,
    (48,): GREY.ravel(),
    (144,): RGB.ravel(),
    (3, 4, 4): np.asarray(Image.fromarray(RGB).resize((4, 4), Image.BILINEAR)).transpose(2, 0, 1),
}


@pytest.mark.parametrize("shape", LAYOUTS, ids=str)
def test_a_picture_takes_the_graphs_layout(tmp_path, shape):
    got = seen(tmp_path, put(tmp_path / "a.png", RGB), shape, *AS_BYTES)
    np.testing.assert_array_equal(got[0], LAYOUTS[shape])


def test_a_flat_input_with_channels_first_is_not_given_interleaved_pixels(tmp_path):
    model = saved(tmp_path, [144], lambda x: tf.reshape(x, [-1, 3, 6, 8], "planes"))
    file = put(tmp_path / "a.png", RGB)
    said = graphkit(
        "predict", model, file, "--output", tmp_path / "out", *AS_BYTES, status=2
    ).stderr
    assert "model.inputs.image=planes:0" in said
    got = predicted(model, file, tmp_path, *AS_BYTES, *sets(model__inputs__image="planes:0"))
    assert (got["logits"] == RGB.transpose(2, 0, 1)).all()


def test_means_follow_the_channels_and_arrays_are_transposed_too(tmp_path):
    file, first = put(tmp_path / "a.png", RGB), RGB.transpose(2, 0, 1)
    got = seen(tmp_path, file, [3, 6, 8], *sets(model__pixels__image="caffe"))
    means = np.reshape([103.939, 116.779, 123.68], (3, 1, 1))
    np.testing.assert_allclose(got[0], first[::-1] - means, atol=1e-4)
    assert (seen(tmp_path, arrays(tmp_path / "a.npz", image=[RGB]), [3, 6, 8]) == first).all()
    assert (seen(tmp_path, arrays(tmp_path / "b.npz", image=[first]), [6, 8, 3]) == RGB).all()


def test_a_channels_first_segmenter_trains_and_is_scored_on_masks(tmp_path):
    for n in range(5):
        put(tmp_path / f"set/images/{n}.png", np.roll(RGB, n, 1))
        put(tmp_path / f"set/masks/{n}.png", np.roll(RGB, n, 1).argmax(2).astype("u1"))
    flags = ["--data", tmp_path / "set", "--steps", 1, "--batch-size", 2, *AS_BYTES]
    train(saved(tmp_path, [3, 6, 8]), tmp_path / "run", *flags, *sets(model__loss="cross_entropy"))
    assert graphkit_json("evaluate", tmp_path / "run")["metrics"]["accuracy"] == 1


# Every input


def test_subfolders_and_rarer_formats_belong_to_their_class(tmp_path):
    names = ["cat/0.png", "cat/june/1.gif", "dog/a/b/2.png", "dog/a/3.tga"]
    for level, name in enumerate(names):
        put(tmp_path / name, np.uint8([[level]]))
    got = everything(tmp_path, "image", "label")
    assert sorted(zip(got["image"][:, 0, 0, 0], got["label"], strict=True)) == [
        (0, 0),
        (1, 0),
        (2, 1),
        (3, 1),
    ]


@pytest.mark.parametrize(
    "splits", [("train", "val", "test"), ("training_set", "Validation", "more")]
)
def test_predict_has_every_split_and_every_loose_picture(tmp_path, splits):
    names = [f"{split}/{kind}/0.png" for split in splits for kind in ("cat", "dog")]
    files = [tmp_path / "pets" / name for name in (*names, f"{splits[0]}/loose.png", "top.png")]
    for level, file in enumerate(files):
        put(file, np.uint8([[level]]))
    (tmp_path / "pets" / splits[0] / "cat/phone.heic").touch()
    got = seen(tmp_path, tmp_path / "pets", [1, 1, 1], *AS_BYTES).ravel()
    listed = (tmp_path / "predicted/inputs.txt").read_text().splitlines()
    assert dict(zip(listed, got, strict=True)) == {str(f): n for n, f in enumerate(files)}
    assert sources(tmp_path / "pets").classes == ("cat", "dog")
    stage = function(tmp_path, MEAN, "image")
    said = " ".join(graphkit("check-data", "--stage", stage, tmp_path / "pets").stderr.split())
    assert all(name in said for name in ("phone.heic", "loose.png", "top.png", "2 examples"))


def test_predict_has_every_split_of_arrays_and_names_the_rows(tmp_path):
    x = np.arange(6, dtype="f4")[:, None]
    data = arrays(tmp_path / "a.npz", image_train=x[:3], image_val=x[3:5], image_test=x[5:])
    assert (seen(tmp_path, data, [1]) == x).all()
    assert (tmp_path / "predicted/inputs.txt").read_text().endswith("a.npz, test row 0\n")


def test_splits_inside_a_class_are_not_taken_for_training(tmp_path):
    for name in ("cat/train", "cat/test", "dog/train", "dog/test"):
        put(tmp_path / "pets" / name / "0.png", RGB)
    stage = function(tmp_path, MEAN, "image")
    result = graphkit("check-data", "--stage", stage, tmp_path / "pets", status=2)
    assert "look like splits" in " ".join(result.output.split())


# Class numbers


def classifier(folder, order, present=None):
    """Arguments that score a perfect model of the classes `order` on the folders `present`."""
    for name in present or order:
        for n in range(2):
            put(folder / f"set/{name}/{n}.png", np.uint8([[20 * order.index(name) + n]]))
    greys = 20.0 * np.arange(len(order), dtype="f4")
    model = saved(folder, [1, 1, 1], lambda x: -tf.abs(x[:, 0, 0] - greys))
    return [model, "--data", folder / "set", *AS_BYTES, *sets(model__loss="cross_entropy")]


def accuracy(*arguments):
    return graphkit_json("evaluate", *arguments)["metrics"]["accuracy"]


@pytest.mark.parametrize(
    ("order", "present", "remedy"),
    [
        (sorted(map(str, range(12))), None, "data.class_order=text"),
        ([str(n) for n in range(1, 13)], None, "data.class_order=natural"),
        (["ant", "Bee"], None, "data.class_order=natural"),
        (list("01234"), ["1", "3"], "data.class_order=number"),
        (["ant", "bee", "cat"], ["bee", "cat"], "data.classes=[ant, bee, cat]"),
        (["cat", "ant", "bee"], None, "data.classes=[cat, ant, bee]"),
    ],
)
def test_class_numbers_are_not_guessed(tmp_path, order, present, remedy):
    arguments = classifier(tmp_path, order, present)
    assert remedy.split("=")[0] in graphkit("evaluate", *arguments, status=2).stderr
    assert accuracy(*arguments, "--set", remedy) == 1


def test_an_order_or_a_list_does_not_make_up_for_missing_classes(tmp_path):
    arguments = classifier(tmp_path, ["ant", "bee", "cat"], ["bee", "cat"])
    graphkit("evaluate", *arguments, *sets(data__class_order="text"), status=2)
    (tmp_path / "coco_labels.txt").write_text("bee\ncat\ndog\nelk\n")
    assert "scores 3 classes" in graphkit("evaluate", *arguments, status=2).stderr
    (tmp_path / "labels.txt").write_text("ant\nbee\ncat\n")
    assert "in different ways" in graphkit("evaluate", *arguments, status=2).stderr


def test_an_order_on_which_all_agree_is_used(tmp_path):
    assert accuracy(*classifier(tmp_path, ["ant", "bee", "cat"])) == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.txt", "0:cat\r\n1:ant\r\n2:bee\r\n"),
        ("output_labels.txt", "\ufeffcat\nant\nbee"),
        ("classes.json", json.dumps({"ant": "1", "bee": 2.0, "cat": 0})),
        ("class_names.json", json.dumps(["cat", "ant", "bee"])),
        ("class_indices.json", json.dumps({"ant": 1, "bee": 2, "cat": 0})),
    ],
)
def test_a_list_beside_the_model_gives_the_numbers(tmp_path, name, text):
    (tmp_path / name).write_text(text, "utf-8")
    assert accuracy(*classifier(tmp_path, ["cat", "ant", "bee"], ["ant", "cat"])) == 1


def test_training_a_saved_classifier_asks_for_the_order_too(tmp_path):
    model, *flags = classifier(tmp_path, sorted(map(str, range(12))))
    assert "data.class_order" in train(model, tmp_path / "run", *flags, status=2).stderr
