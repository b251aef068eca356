"""Each kind of data gives the examples that were written."""

import io
import tracemalloc

import h5py
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from PIL import ExifTags, Image

from graphkit import InputError
from graphkit.imported.running import load_batch
from support.cli import graphkit, graphkit_json, logged, sets, train
from support.imported import X, arrays, everything, fit, function, predicted, sources, write

IMAGES = np.random.default_rng(2).integers(0, 256, (10, 4, 6, 3), np.uint8)
LABELS = np.arange(10) // 5
MEANS = """
level = tf.reduce_mean(image, [1, 2]) * tf.Variable(1.0)
logits = tf.layers.dense(level / 255, 2)
loss = tf.losses.sparse_softmax_cross_entropy(label, logits)
return {"loss": loss, "size": tf.shape(image)[2], "pixels": image}
"""


def as_h5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("image", data=IMAGES, **options)
        file["label"], file["names"] = LABELS, [b"cat", b"dog"]
    return path


def as_npz(path, save=np.savez, image=IMAGES):
    save(path, image=image, label=LABELS.astype(">i2"), names=["cat", "dog"], mean=np.zeros(3))
    return path


def as_folders(folder, names=("cat", "dog")):
    for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / names[label] / f"{index + 7}.png")
    (folder / ".DS_Store").write_text("")
    return folder


def as_records(folder, raw=False):
    folder.mkdir()
    for shard in range(2):
        with tf.io.TFRecordWriter(str(folder / f"data-0000{shard}-of-00002")) as writer:
            for index in range(5 * shard, 5 * shard + 5):
                Image.fromarray(IMAGES[index]).save(png := io.BytesIO(), "PNG")
                example = tf.train.Example()
                feature = example.features.feature
                feature["image/encoded"].bytes_list.value.append(
                    IMAGES[index].tobytes() if raw else png.getvalue()
                )
                feature["image/class/label"].int64_list.value.append(LABELS[index])
                feature["file"].bytes_list.value.append(b"x" * index)
                writer.write(example.SerializeToString())
    return folder


def as_dataset(folder):
    np.save(folder / "images.npy", IMAGES)
    text = f"""
    import numpy as np
    import graphkit

    class Mine(graphkit.Dataset):
        def __len__(self):
            return 10

        def example(self, index, rng):
            return {{"image": np.load("{folder}/images.npy")[index], "label": np.int(index // 5)}}
    """
    return write(folder / "mine.py", text).with_name("mine.py:Mine")


KINDS = {
    "npz": lambda folder: as_npz(folder / "a.npz"),
    "compressed npz": lambda folder: as_npz(folder / "a.npz", np.savez_compressed),
    "npz by column": lambda folder: as_npz(folder / "a.npz", image=np.asfortranarray(IMAGES)),
    "h5": lambda folder: as_h5(folder / "a.h5"),
    "compressed h5": lambda folder: as_h5(folder / "a.h5", compression="gzip"),
    "class folders": lambda folder: as_folders(folder / "photos"),
    "numbered folders": lambda folder: as_folders(folder / "photos", ("2", "10")),
    "records": lambda folder: as_records(folder / "records"),
    "dataset": as_dataset,
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_what_was_written(tmp_path, kind):
    path = KINDS[kind](tmp_path)
    np.testing.assert_equal(everything(path, "image", "label"), {"image": IMAGES, "label": LABELS})
    found = sources(path)
    fields = {"image": found.fields["image"]}
    repeated = load_batch(found.for_evaluation().with_fields(fields), fields, [7, 2, 7])
    np.testing.assert_array_equal(repeated["image"], IMAGES[[7, 2, 7]])


@pytest.mark.parametrize("kind", ["h5", "class folders", "records", "dataset"])
def test_each_kind_trains_and_predicts_in_order(tmp_path, kind):
    path, stage = KINDS[kind](tmp_path), function(tmp_path, MEANS, "image, label")
    said = train(stage, tmp_path / "run", "--data", path, "--steps", 2, "--batch-size", 4).stderr
    assert "8 examples" in said and "2 examples, held out" in said
    assert "data.split_by = label" in said
    np.testing.assert_array_equal(predicted(tmp_path / "run", path, tmp_path)["pixels"], IMAGES)


def test_raw_bytes_take_their_declared_shape(tmp_path):
    path = as_records(tmp_path / "records", raw=True)
    found = everything(path, "image", overrides=["data.fields.image.shape=[4, 6, 3]"])
    np.testing.assert_array_equal(found["image"], IMAGES)
    with pytest.raises(InputError, match="record 0: 'image' has 72 bytes"):
        everything(path, "image", overrides=["data.fields.image.shape=[null, 5]"])


def test_masks_keep_their_numbers_when_resized(tmp_path):
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
    Image.fromarray(IMAGES[0]).save(tmp_path / "images/a.png")
    Image.fromarray(mask := IMAGES[0, ..., 0]).save(tmp_path / "masks/a_mask.png")
    found = everything(tmp_path, "image", "label", overrides=["data.height=8", "data.width=12"])
    assert found["image"].shape == (1, 8, 12, 3)
    np.testing.assert_array_equal(found["label"][0], mask.repeat(2, 0).repeat(2, 1))
    Image.fromarray(IMAGES[0]).save(tmp_path / "images/b.png")
    with pytest.raises(InputError, match=r"no file of the same name for .*b\.png"):
        sources(tmp_path)


def test_a_mask_follows_its_exif_rotation_as_its_image_does(tmp_path):
    upside_down = Image.Exif()
    upside_down[ExifTags.Base.Orientation] = 3
    for name, values in (("images", IMAGES[0]), ("masks", IMAGES[0, ..., 0])):
        (tmp_path / name).mkdir()
        Image.fromarray(values).save(tmp_path / name / "a.png", exif=upside_down)
    found = everything(tmp_path, "image", "label")
    np.testing.assert_array_equal(found["image"][0], IMAGES[0, ::-1, ::-1])
    np.testing.assert_array_equal(found["label"][0], IMAGES[0, ::-1, ::-1, 0])


def write_record(path, **features):
    example = tf.train.Example()
    for key, content in features.items():
        example.features.feature[key].bytes_list.value.append(content)
    with tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(example.SerializeToString())
    return path


@pytest.mark.parametrize("mode", ["L", "P", "I;16"])
def test_masks_in_records_keep_their_numbers_too(tmp_path, mode):
    mask = IMAGES[0, ..., 0] * np.uint16(200) if mode == "I;16" else IMAGES[0, ..., 0]
    picture = Image.fromarray(mask)
    if mode == "P":
        picture.putpalette(IMAGES.tobytes() + bytes(48))
    picture.save(png := io.BytesIO(), "PNG")
    path = write_record(
        tmp_path / "a.tfrecord", **{"image/segmentation/class/encoded": png.getvalue()}
    )
    found = everything(path, "label", overrides=["data.height=8", "data.width=12"])
    np.testing.assert_array_equal(found["label"][0], mask.repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize("held", ["dev", "val", "eval", "test"])
def test_records_to_validate_on_are_never_trained_on(tmp_path, held):
    for number, name in enumerate(["train", held, "trainval"]):
        write_record(tmp_path / f"{name}.tfrecord", x=bytes([number]))
    found = sources(tmp_path)
    splits = found.splits(found.fields)
    read = [load_batch(d, found.fields, range(len(d)))["x"] for d in (splits.train, splits.val)]
    np.testing.assert_array_equal(read, [[[0]], [[1]]])


def test_a_larger_array_beside_the_examples_is_no_obstacle(tmp_path):
    path = arrays(tmp_path / "a.npz", x=X, y=X[:, 0], embedding=np.zeros((50, 4)))
    np.testing.assert_array_equal(everything(path, "x", "y")["x"], X)


def test_a_run_keeps_its_classes_and_its_size(tmp_path):
    photos, stage = as_folders(tmp_path / "photos"), function(tmp_path, MEANS, "image, label")
    fit(stage, tmp_path, "--size", "8x12", data=photos)
    assert logged(tmp_path / "run")[0]["size"] == 12
    losses = {}
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        (photos / name).rename(tmp_path / name / name)
        losses[name] = graphkit_json("evaluate", tmp_path / "run", "--data", tmp_path / name)[
            "metrics"
        ]["loss"]
    assert np.mean([*losses.values()]) == pytest.approx(
        logged(tmp_path / "run", "val")[0]["loss"], rel=1e-5
    )
    assert predicted(tmp_path / "run", tmp_path / "dog/dog", tmp_path)["pixels"].shape == (
        5,
        8,
        12,
        3,
    )
    assert (tmp_path / "predicted/inputs.txt").read_text().split()[0].endswith("dog/12.png")
    (tmp_path / "cat/cat").rename(tmp_path / "cat/bird")
    said = graphkit("evaluate", tmp_path / "run", "--data", tmp_path / "cat", status=2).stderr
    assert "has the class bird, and the model's are cat, dog" in said
    assert len(predicted(tmp_path / "run", tmp_path / "cat", tmp_path)["pixels"]) == 5


def test_splits_of_the_datas_own_are_used(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=X, y_train=X[:, 0], x_test=X[:3], y_test=X[:3, 0])
    as_folders(tmp_path / "photos/train")
    as_folders(tmp_path / "photos/val")
    for path, lengths in (("a.npz", (8, 3)), ("photos", (10, 10))):
        found = sources(tmp_path / path)
        splits = found.splits(found.fields)
        assert (len(splits.train), len(splits.val)) == lengths


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_array_is_never_held_whole(tmp_path, save):
    save(tmp_path / "big.npz", x=np.broadcast_to(np.arange(64, dtype="f")[:, None], (64, 2**17)))
    tracemalloc.start()
    found = sources(tmp_path / "big.npz")
    batch = load_batch(found.for_evaluation().with_fields(found.fields), found.fields, [63, 5])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert batch["x"][:, -1].tolist() == [63, 5]
    assert peak < 2**23  # a quarter of the array


def test_bad_data_is_named(tmp_path):
    stage = function(
        tmp_path, "return {'loss': tf.reduce_mean(x[:, 0] * y * tf.Variable(1.0))}", "x, y"
    )
    unequal = arrays(tmp_path / "unequal.npz", x=X, y=X[:5, 0])
    assert "differ in length (x 8, y 5)" in fit(stage, tmp_path, data=unequal, status=2).stderr
    (cut := tmp_path / "cut.npz").write_bytes(unequal.read_bytes()[:200])
    assert "cut.npz is damaged" in fit(stage, tmp_path, data=cut, status=2).stderr
    holes = arrays(tmp_path / "holes.npz", x=X, y=np.where(np.arange(8) == 6, np.nan, 1))
    report = graphkit_json("check-data", "--stage", stage, holes, status=2)
    assert report["problems"] == [f"{holes}, row 6: 'y' holds NaN or infinity."]
    assert (
        "the data has no 'z'" in fit(stage, tmp_path, *sets(data__rename__y="z"), status=2).stderr
    )
