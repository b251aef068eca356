"""What labelling tools write, and classes that keep their names."""

import json

import numpy as np
import onnx
import pytest
import tensorflow.compat.v1 as tf
import yaml
from ai_edge_litert import schema_py_generated as tflite
from PIL import Image, ImageOps

from graphkit import InputError
from graphkit.formats.images import exif_turn
from graphkit.stages.deeplab.readers.classes import CAMVID, read_classes
from support.cli import graphkit, graphkit_json, sets, train
from support.deeplab import TINY_FLAGS, make_stage, write_folder
from support.labelled import COLOURS, WRITERS, folders, labelme_file, save
from support.notices import warned

NAMES = ("soil", "sugar beet", "weed")


def made_up():
    rng = np.random.default_rng(0)
    return {
        split: {
            f"{split} {number}": (
                rng.integers(256, size=(12, 16, 3), dtype=np.uint8),
                rng.choice(4, (12, 16), p=[0.05, 0.35, 0.3, 0.3]) - 1,
            )
            for number in range(count)
        }
        for split, count in (("train", 3), ("val", 2))
    }


def assert_reads(paths, data, names, *settings):
    stage = make_stage("deeplab", *settings, data=paths)
    splits = stage.training_data()
    assert names in (None, splits.train.class_names) and stage.check_data(True).problems == []
    for found, wanted in ((splits.train, data["train"]), (splits.val, data["val"])):
        assert len(found) == len(wanted)
        for index, (image, labels) in enumerate(wanted.values()):
            np.testing.assert_equal(found.whole(index), {"images": image, "labels": labels})


@pytest.mark.parametrize("layout", WRITERS)
def test_every_layout_gives_back_what_was_written(tmp_path, layout):
    WRITERS[layout](tmp_path, made_up(), NAMES)
    assert_reads([tmp_path], made_up(), None if layout == "Cityscapes" else NAMES)


@pytest.fixture(scope="module")
def camvid(shared):
    def read(split):
        for file in sorted((shared / "data/camvid" / split).iterdir()):
            labels = np.array(Image.open(shared / f"data/camvid/{split}annot/{file.stem}.png"), int)
            yield file.stem, (np.array(Image.open(file)), np.where(labels == 11, -1, labels))

    data = {split: dict(read(split)) for split in ("train", "val")}
    assert_reads([shared / "data/camvid"], data, CAMVID.names)
    return data


@pytest.mark.slow
@pytest.mark.parametrize("layout", WRITERS)
def test_camvid_is_the_same_in_every_layout(tmp_path, camvid, layout):
    WRITERS[layout](tmp_path, camvid, CAMVID.names)
    assert_reads([tmp_path], camvid, None if layout == "Cityscapes" else CAMVID.names)


def test_any_two_folders_can_be_named(tmp_path):
    folders("shots/{split}/{name}.png", "drawn/{split}/{name}.png")(tmp_path, made_up(), NAMES)
    (problem,) = make_stage("deeplab", data=[tmp_path]).check_data(True).problems
    assert "data.image_folder" in problem
    assert_reads([tmp_path], made_up(), NAMES, "data.image_folder=shots", "data.label_folder=drawn")
    both = make_stage("deeplab", data=[tmp_path / "shots/val", tmp_path / "drawn/val"])
    np.testing.assert_equal(both.evaluation_data().whole(1)["labels"], made_up()["val"]["val 1"][1])


def first_labels(path, *settings):
    data = make_stage("deeplab", *settings, data=[path]).evaluation_data()
    return data.class_names, data.whole(0)["labels"]


def test_labelmes_shapes_lie_on_a_background_in_their_order(tmp_path):
    shapes = [
        {"label": "rust", "points": [[30, 9], [2, 1]], "shape_type": "rectangle"},
        {
            "label": "crack",
            "points": [[20, 5], [24, 5], [24, 15], [20, 15]],
            "shape_type": "polygon",
        },
        {"label": "__ignore__", "points": [[10, 20], [10, 24]], "shape_type": "circle"},
    ]
    for name in ("a", "unlabelled"):
        save(tmp_path / f"{name}.png", np.zeros((30, 40, 3), np.uint8))
    save(tmp_path / "a.json", labelme_file("..\\old name.jpg", (30, 40), shapes))
    (names, labels), said = warned(first_labels, tmp_path)
    expected = np.zeros((30, 40), int)
    expected[1:10, 2:31], expected[5:16, 20:25] = 2, 1
    distance = np.hypot(*(np.indices((30, 40)) - [[[20]], [[10]]]))
    assert names == ("background", "crack", "rust") and "Skipped 1 picture" in said[0]
    assert (labels == expected)[distance > 5].all() and (labels[distance <= 4] == -1).all()
    assert first_labels(tmp_path, "data.uncovered=ignored")[1][0, 0] == -1
    save(tmp_path / "labels.txt", "_background_\nrust\nkrack")
    with pytest.raises(
        InputError, match=r"a\.json has the label 'crack', which .*labels\.txt lacks"
    ):
        first_labels(tmp_path)


def test_cocos_polygons_and_packed_runs_put_the_smaller_in_front(tmp_path):
    save(tmp_path / "images/a.png", np.zeros((10, 12, 3), np.uint8))
    # Runs of 33, 2, 8, 2 and 75. From the fourth on, each is stored as its change from two before.
    packed = {"size": [10, 12], "counts": "Q128" + "0S2"}
    content = {
        "images": [{"id": 1, "file_name": "C:\\mine\\a.png", "height": 10, "width": 12}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "sofa"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "segmentation": packed},
            {"image_id": 1, "category_id": 2, "segmentation": [[2, 1, 8, 1, 8, 7, 2, 7]]},
        ],
    }
    save(tmp_path / "result.json", content)
    expected = np.zeros((10, 12), int)
    expected[1:7, 2:8], expected[3:5, 3:5] = 2, 1
    names, labels = first_labels(tmp_path / "result.json")
    assert names == ("background", "cat", "sofa") and (labels == expected).all()
    for change, said in (
        ({"segmentation": []}, "no image whose objects all have outlines"),
        ({"category_id": 7}, "category 7"),
        ({"image_id": None}, "annotations.0.image_id"),
    ):
        save(
            tmp_path / "result.json",
            content | {"annotations": [content["annotations"][0] | change]},
        )
        with pytest.raises(InputError, match=said):
            first_labels(tmp_path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\n2 wheels\nvoid", [("a", 0, None), ("2 wheels", 1, None), ("void", 2, None)]),
        ("__ignore__\n_background_\nb", [("_background_", 0, None), ("b", 1, None)]),
        ("255: weed\n0: soil", [("soil", 0, None), ("weed", 255, None)]),
        ('"a b",#ff8000\n"c",#000001', [("a b", 0, (255, 128, 0)), ("c", 1, (0, 0, 1))]),
        ("3;a;1;2;3\n1;b;(4, 5, 6)", [("b", 1, (4, 5, 6)), ("a", 3, (1, 2, 3))]),
        ('My set\nb,g,r,Name,note\n3.0,2,1,"a, b",7', [("a, b", 0, (1, 2, 3))]),
        ("class_name;label;color\nb;2;#000001", [("b", 2, (0, 0, 1))]),
        ("red label\nname", [("red label", 0, None), ("name", 1, None)]),
        ("id name\n1 b\n0 a", [("a", 0, None), ("b", 1, None)]),
    ],
)
def test_tables_of_classes(tmp_path, text, expected):
    save(tmp_path / "classes.txt", text)
    assert read_classes(tmp_path / "classes.txt").listed == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("name,r,g,b\na,1,,3", "line 2: the class's green is missing"),
        ("name,r,g,b\na,0.5,0,1", "line 2: '0.5' must be a whole number"),
        ("a 1 2 3\nb 4 5", "line 2: 'b 4 5' has no colour"),
        ("Klassen\n0 a\n1 b", "line 1: 'Klassen' has no number"),
        ("a,1\nb,0", "line 1: nothing says what the numbers in 'a,1' are"),
        ("0 a\n1 b\n1 c", "line 3: 'c' has the number of 'b'"),
    ],
)
def test_a_table_that_is_not_understood_is_not_taken_for_names(tmp_path, text, said):
    save(tmp_path / "classes.txt", text)
    with pytest.raises(InputError, match=said):
        read_classes(tmp_path / "classes.txt")


def test_one_cause_is_one_message(tmp_path):
    WRITERS["colours, as a CSV"](tmp_path, made_up(), NAMES)
    (tmp_path / "class_dict.csv").unlink()
    (problem,) = make_stage("deeplab", data=[tmp_path]).check_data(False).problems
    assert "no colour table" in problem and "4 more examples have the same fault" in problem


@pytest.mark.parametrize("tag", range(1, 9))
def test_an_array_is_turned_as_pillow_turns_its_picture(tmp_path, tag):
    stored, exif = np.arange(6, dtype=np.uint8).reshape(2, 3), Image.Exif()
    exif[274] = tag
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    turn = exif_turn(tmp_path / "a.png") or np.asarray
    np.testing.assert_array_equal(
        turn(stored), ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    )


@pytest.mark.parametrize("as_stored", [False, True])
@pytest.mark.parametrize(("tag", "quarters"), [(3, 2), (6, 1), (8, 3)])
def test_turned_photos_line_up_with_their_masks(tmp_path, tag, quarters, as_stored):
    labels, exif = np.zeros((48, 64), np.uint8), Image.Exif()
    labels[:16, :40], exif[274] = 1, tag
    for number in range(3):
        save(tmp_path / f"masks/{number}.png", np.rot90(labels, quarters * as_stored))
        (tmp_path / "images").mkdir(exist_ok=True)
        Image.fromarray(np.rot90(labels * 200, quarters)).save(
            tmp_path / f"images/{number}.jpg", exif=exif
        )
    is_ambiguous = as_stored and tag == 3
    problems = make_stage("deeplab", data=[tmp_path]).check_data(True).problems
    assert ["masks_as_stored" in problem for problem in problems] == (
        [True] if is_ambiguous else []
    )
    example = (
        make_stage("deeplab", f"data.masks_as_stored={is_ambiguous}", data=[tmp_path])
        .evaluation_data()
        .whole(0)
    )
    assert (example["labels"] == labels).all() and (
        (example["images"][..., 0] > 100) == labels
    ).all()


@pytest.mark.parametrize("kind", ["L.png", "RGB.png", "L.jpg", "1.png"])
def test_black_and_white_masks_have_two_classes(tmp_path, kind):
    folder, labels = write_folder(tmp_path, count=12), np.zeros((24, 32), np.uint8)
    labels[5:17, 7:] = 1
    for number, file in enumerate(sorted((folder / "labels").iterdir())):
        file.unlink()
        mask = Image.fromarray(labels * (255 if number in (0, 5) else 0))
        mask.convert(kind[:-4]).save(file.with_suffix(kind[-4:]))
    settings = ["model.classes=2"] if kind == "1.png" else []
    stage = make_stage("deeplab", *settings, data=[folder])
    assert (
        stage.settings_from_data()["model.classes"] == 2 and stage.check_data(True).problems == []
    )
    np.testing.assert_array_equal(stage.training_data().train.whole(0)["labels"], labels)


def test_train_refuses_whatever_check_data_would(tmp_path):
    folder = write_folder(tmp_path / "set", count=60)
    save(folder / "labels/scene 37.png", np.full((24, 32), 99, np.uint8))
    assert "label 99" in train("deeplab", tmp_path / "run", "--data", folder, status=2).stderr
    for file in (folder / "labels").iterdir():
        save(file, np.uint8(np.eye(24, 32) * 255))
    save(folder / "classes.txt", "\n".join(NAMES))
    assert (
        "fewer than two classes"
        in train("deeplab", tmp_path / "run", "--data", folder, status=2).stderr
    )


def test_a_users_classes_are_never_vocs(tmp_path):
    folders("JPEGImages/{name}.png", "SegmentationClass/{name}.png", lambda names: {})(
        tmp_path, made_up(), NAMES
    )
    assert first_labels(tmp_path)[0][:2] == ("class 0", "class 1")


def flat_colours(order):
    """Each class has a colour of its own, so that a few steps learn it. 11 is ignored."""
    rng, data = np.random.default_rng(0), {}
    for number in range(6):
        labels = (
            np.roll([0, 1, 2, rng.integers(3)], number).reshape(2, 2).repeat(16, 0).repeat(16, 1)
        )
        data[str(number)] = (
            (np.eye(3, dtype=np.uint8) * 250)[labels],
            np.where(np.eye(32), 11, np.argsort(order)[labels]),
        )
    return {"train": data}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    table = {
        "classes.txt": "".join(
            f"{name} {' '.join(map(str, rgb))}\n" for name, rgb in zip(NAMES, COLOURS, strict=False)
        )
    }
    folders("images/{name}.png", "masks/{name}.png", lambda names: table)(
        folder / "data", flat_colours([0, 1, 2]), NAMES
    )
    train(
        "deeplab",
        folder / "run",
        "--data",
        folder / "data",
        "--steps",
        60,
        *TINY_FLAGS,
        *sets(data__ignore_label=11),
    )
    return folder / "run"


@pytest.mark.slow
def test_a_run_remembers_its_classes_for_data_that_has_none_or_another_order(run, tmp_path):
    scoring = ["evaluate", run, "--include-trained", "--data"]
    own = graphkit_json(*scoring, run.parent / "data")["metrics"]
    assert list(own)[2:] == [f"iou/{name}" for name in NAMES] and own["miou"] > 0.5
    write = folders("images/{name}.png", "masks/{name}.png")
    write(tmp_path, flat_colours([2, 0, 1]), [NAMES[n] for n in (2, 0, 1)])
    assert graphkit_json(*scoring, tmp_path)["metrics"] == own
    write(tmp_path, flat_colours([0, 1, 2]), [NAMES[n] for n in (2, 0, 1)])
    assert "Restore the order" in graphkit(*scoring, tmp_path, status=2).stderr
    save(tmp_path / "classes.txt", "soil\nweed\nmaize")
    assert "has the class maize" in graphkit(*scoring, tmp_path, status=2).stderr
    (tmp_path / "classes.txt").unlink()
    save(tmp_path / "lists/test.txt", "".join(f"images/{n}.png masks/{n}.png\n" for n in range(6)))
    assert graphkit_json(*scoring, tmp_path / "lists/test.txt")["metrics"] == own


def test_predictions_have_the_datas_colours(run, tmp_path):
    graphkit("predict", run, run.parent / "data/images/0.png", "--output", tmp_path)
    mask, visual = (np.array(Image.open(tmp_path / f"0_mask{end}.png")) for end in ("", "_visual"))
    np.testing.assert_array_equal(visual, COLOURS[mask])


def notes_in(path):
    if path.suffix == ".onnx":
        return {entry.key: entry.value for entry in onnx.load(path).metadata_props}[
            "graphkit_notes"
        ]
    if path.suffix == ".tflite":
        model = tflite.ModelT.InitFromPackedBuf(path.read_bytes())
        return next(
            bytes(model.buffers[m.buffer].data)
            for m in model.metadata
            if m.name == b"graphkit_notes"
        )
    with tf.Session(graph=tf.Graph()) as session:
        if path.is_dir():
            tf.saved_model.load(session, ["serve"], str(path))
        else:
            tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
        return session.run("graphkit_notes:0")


@pytest.mark.parametrize(
    "name",
    ["a.pb", "saved", *(pytest.param(n, marks=pytest.mark.slow) for n in ("a.onnx", "a.tflite"))],
)
def test_every_export_names_its_classes(run, tmp_path, name):
    flags = ["--format", "saved-model"] if name == "saved" else []
    graphkit("export-ckpt", run, "--output", tmp_path / name, *flags)
    colours = ["#{:02x}{:02x}{:02x}".format(*rgb) for rgb in COLOURS[:3]]
    assert json.loads(notes_in(tmp_path / name)) == {
        "format": 1,
        "class_names": list(NAMES),
        "class_colours": colours,
        "ignore_label": 11,
    }


@pytest.mark.slow
def test_a_run_of_the_first_release_resumes_and_is_told_that_the_readers_changed(tmp_path):
    folder, run = write_folder(tmp_path / "set"), tmp_path / "run"
    flags = ["--data", folder, *TINY_FLAGS]
    train("deeplab", run, "--steps", 1, *flags)
    file = run / "checkpoints/model.ckpt-1.json"
    record = json.loads(file.read_text())
    del (
        record["reading"],
        record["config"]["model"]["class_names"],
        record["config"]["model"]["class_colours"],
    )
    record["config"]["data"]["ignore_label"] = None
    file.write_text(json.dumps(record))
    for mask in (folder / "labels").iterdir():
        save(mask, np.uint8(np.tri(24, 32) * 255))
    said = train("deeplab", run, "--steps", 2, *flags).stderr
    assert "read some data sets differently" in said
    assert yaml.safe_load((run / "config.yaml").read_text())["model"]["classes"] == 21
    assert (
        "read some data sets differently" not in train("deeplab", run, "--steps", 3, *flags).stderr
    )
