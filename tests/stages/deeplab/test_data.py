"""Layouts, files as people save them, and `check-data`."""

import shutil

import numpy as np
import pytest
from PIL import Image

from graphkit.errors import InputError
from graphkit.stages.deeplab.readers.layouts import open_layout
from graphkit.stages.deeplab.readers.lists import listed_images
from support.cli import graphkit
from support.deeplab import make_stage, write_folder
from support.notices import warned


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "set")


def check(*paths, settings=(), quick=False, stage="deeplab", **more):
    return make_stage(stage, *settings, data=paths, **more).check_data(quick)


def files(pairs):
    return [(pair.image, pair.labels) for pair in pairs]


def test_voc_palette_labels_are_read_as_indices(shared):
    stage = make_stage("deeplab", data=[shared / "data/voc"])
    splits = stage.training_data()
    labels = [data.whole(i)["labels"] for data in (splits.train, splits.val) for i in (0, 1)]
    assert {int(v) for x in labels for v in np.unique(x)} == {-1, 0, 1, 15, 19, 20}
    assert stage.settings_from_data()["model.class_names"][15] == "person"


@pytest.mark.parametrize(
    ("name", "counts"),
    [("camvid", (62, 12, 11)), ("camvid/test.txt", (8, 1, 11)), ("voc/VOC2012", (2, 2, 21))],
)
def test_the_public_data_sets_pass_their_check(shared, name, counts):
    report = check(shared / "data" / name)
    assert report.problems == []
    keys = ("training images", "validation images", "classes")
    assert tuple(report.facts[key] for key in keys) == counts
    assert report.previews["train_0"].dtype == np.uint8


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("/images/scene {0}.png /labels/scene {0}.png\n", "utf-8"),
        ("images/scene {0}.png\tlabels/scene {0}.png  \r\n\r\n", "utf-8-sig"),
        ("# a note\nimages\\scene {0}.png labels\\scene {0}.png # another\n", "utf-16"),
        ('"images/scene {0}.png","labels/scene {0}.png"\n,\n', "utf-8"),
        ("/Their/Disk/images/scene {0}.png /Their/Disk/labels/scene {0}.png\n", "utf-8"),
        ("{1}/images/scene {0}.png {1}/labels/scene {0}.png\n", "utf-8"),
    ],
)
def test_list_files_as_people_save_them(folder, line, encoding):
    listing = folder / "lists/all.txt"
    listing.parent.mkdir()
    listing.write_bytes("".join(line.format(i, folder) for i in range(4)).encode(encoding))
    expected = files(open_layout(folder).train)
    assert files(open_layout(listing).train) == expected
    assert listed_images(listing) == [image for image, _ in expected]


def test_a_list_far_from_its_data_asks_for_the_root(folder, tmp_path):
    listing = tmp_path / "train.txt"
    listing.write_text("/images/scene 2.png /labels/scene 2.png\n")
    with pytest.raises(InputError, match=r"line 1: cannot find .*data\.root"):
        open_layout(listing)
    assert open_layout(listing, folder).train[0].labels == folder / "labels/scene 2.png"


@pytest.mark.parametrize("bad", ["images/scene 1.png", "image label", "a.png b.png c.png"])
def test_a_line_that_is_no_pair_is_named(folder, bad):
    (folder / "train.txt").write_text(f"images/scene 0.png labels/scene 0.png\n{bad}\n")
    with pytest.raises(InputError, match=r"train\.txt, line 2: expected"):
        open_layout(folder)


def test_stray_files_and_upper_case_suffixes_change_nothing(folder):
    for name in ("images/.DS_Store", "images/._scene 0.png", "labels/Thumbs.db"):
        (folder / name).write_bytes(b"\0")
    (folder / "images/scene 3.png").rename(folder / "images/scene 3.PNG")
    assert [p.image.stem for p in open_layout(folder).train] == [f"scene {i}" for i in range(4)]


def test_voc_names_that_differ_in_padding_keep_their_own_labels(tmp_path):
    pairs = [
        (tmp_path / "JPEGImages/a1.jpg", tmp_path / "SegmentationClassAug/a1.png"),
        (tmp_path / "JPEGImages/a01.jpg", tmp_path / "SegmentationClass/a01.png"),
    ]
    for file in (*pairs[0], *pairs[1]):
        file.parent.mkdir(exist_ok=True)
        file.touch()
    (tmp_path / "ids.txt").write_text("a1\na01\n")
    assert files(open_layout(tmp_path / "ids.txt").train) == pairs


def test_classes_txt_names_the_classes_and_a_tail_is_held_out(folder):
    (folder / "classes.txt").write_text("\ufeffsoil\r\nsugar beet\r\nweed \r\n", "utf-8")
    stage = make_stage("deeplab", data=[folder])
    splits = stage.training_data()
    assert stage.settings_from_data()["model.classes"] == 3
    assert splits.val.class_names == ("soil", "sugar beet", "weed")
    assert (len(splits.train), len(splits.val), len(stage.evaluation_data())) == (3, 1, 4)
    assert splits.val.whole(0)["images"].max() == 3


def test_too_little_data_trains_without_validation(tmp_path):
    stage = make_stage("deeplab", data=[write_folder(tmp_path, count=2)])
    splits, warnings = warned(stage.training_data)
    assert splits.val is None
    assert "--val-data" in warnings[0]


def test_a_stray_label_stops_training_with_its_file_and_value(folder, tmp_path):
    Image.fromarray(np.full((24, 32), 37, np.uint8)).save(folder / "labels/scene 1.png")
    arguments = ("train", "--stage", "deeplab", "--data", folder, "--run-dir", tmp_path / "run")
    message = " ".join(graphkit(*arguments, status=2).stderr.split())
    assert "scene 1.png holds the label 37" in message
    assert check(folder, settings=["data.ignore_label=37"]).problems == []


FAULTS = {
    "no colour table": lambda image, labels: Image.new("RGB", (32, 24), "red").save(labels),
    "is damaged": lambda image, labels: image.write_bytes(image.read_bytes()[:60]),
    "but its image is": lambda image, labels: Image.open(labels).resize((9, 9)).save(labels),
    "no file of the same name": lambda image, labels: image.unlink(),
}


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize("symptom", FAULTS)
def test_planted_faults_are_reported_with_their_file(folder, symptom, quick):
    FAULTS[symptom](folder / "images/scene 2.png", folder / "labels/scene 2.png")
    (problem,) = check(folder, quick=quick).problems
    assert symptom in problem
    assert "scene 2.png" in problem


def test_the_quick_check_finds_any_missing_file_of_a_list(tmp_path):
    folder = write_folder(tmp_path, count=30)
    lines = [f"images/scene {i}.png labels/scene {i}.png" for i in range(30)]
    (folder / "train.txt").write_text("\n".join(lines))
    (folder / "labels/scene 1.png").unlink()
    (problem,) = check(folder, quick=True).problems
    assert "train.txt, line 2" in problem
    assert "scene 1.png does not exist" in problem


def test_the_check_counts_classes_and_sees_copies_in_validation(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    report = check(folder, settings=["model.classes=4"], val_data=[copy])
    labels = np.array([Image.open(path) for path in (folder / "labels").iterdir()])
    shares = report.facts["share of training pixels"]
    assert shares["class 1"] == pytest.approx(np.mean(labels == 1), abs=1e-5)
    overlap, absent = report.warnings
    assert "also occur in training" in overlap
    assert "class 3" in absent


def test_superpixels_come_from_files_of_16_bits_or_else_from_slic(folder):
    def first():
        stage = make_stage("crf-finetune", "crf.kind=crfSP", "crf.superpixel_size=8", data=[folder])
        return stage.training_data().train.whole(0)["superpixels"]

    assert len(np.unique(first())) == 24 * 32 // 8**2
    (folder / "sp_seg").mkdir()
    stored = np.arange(24 * 32, dtype=np.uint16).reshape(24, 32) * 80
    Image.fromarray(stored).save(folder / "sp_seg/scene 0_sp.png")
    assert np.array_equal(first(), stored)
    problems = check(folder, settings=["crf.kind=crfSP"], stage="crf-finetune").problems
    assert len(problems) == 1 and "2 more examples" in problems[0]
    assert "scene 1_sp.png does not exist" in problems[0]


def test_synthetic_scenes_pass_the_check_and_validation_is_unseen():
    report = check()
    assert report.problems == report.warnings == []
    assert min(report.facts["share of training pixels"].values()) > 0.03
