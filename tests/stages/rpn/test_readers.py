import shutil

import numpy as np
import pytest
from PIL import Image

from graphkit.errors import InputError
from graphkit.stages.rpn.checks import box_fit
from graphkit.stages.rpn.prediction import find_scans
from graphkit.stages.rpn.readers import KittiScans, evaluation_files
from graphkit.stages.rpn.splits import open_splits
from support.notices import warned
from support.rpn import CALIBRATION, car_line, rpn_config, write_kitti, write_list

LABELS = (
    "Car 0.30 1 0 500 150 600 175 1.5 1.6 4.0 -3 1.6 11.5 0.5\n"
    "DontCare -1 -1 -10 10 20 30 40 -1 -1 -1 -1000 -1000 -1000 -10\n"
    "Van 0.00 2 0 500 150 600 220 2.0 1.9 5.0 4 1.6 21.5 0\n"
)


@pytest.fixture
def kitti(tmp_path):
    return write_kitti(tmp_path / "my kitti")


def first_scan(root):
    return KittiScans(evaluation_files([root]), rpn_config().data).scan(0)


def numbers(scans):
    return None if scans is None else [int(scans.name(index)) for index in range(len(scans))]


def split_numbers(*paths, val_paths=()):
    splits, warnings = warned(open_splits, rpn_config(paths=paths, val_paths=val_paths))
    return numbers(splits.train), numbers(splits.val), " ".join(warnings)


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", " \r\n\r\n").encode("utf-8-sig"),
        lambda text: text.replace(" ", "\t").encode("utf-16"),
        lambda text: f"# my labels\n{text.lower()}".encode(),
        lambda text: text.replace(" ", ",").replace("Van", '"Van"').encode(),
        lambda text: text.replace("\n", " 0.97\n").encode(),
    ],
    ids=["clean", "windows", "utf-16 tabs", "comment and lower case", "csv", "scores"],
)
def test_labels_arrive_in_the_lidar_frame(kitti, save):
    (kitti / "training/label_2/000000.txt").write_bytes(save(LABELS))
    labels = first_scan(kitti).labels
    assert labels.types.tolist() == ["Car", "Van"]
    np.testing.assert_allclose(labels.centres, [(12, 3, -0.95), (22, -4, -0.7)])
    np.testing.assert_allclose(labels.sizes, [(4, 1.6, 1.5), (5, 1.9, 2)])
    np.testing.assert_allclose(labels.yaws, [-0.5 - np.pi / 2, -np.pi / 2])
    assert labels.moderate.tolist() == [True, False]
    assert labels.dont_care.tolist() == [[10, 20, 30, 40]]


def test_a_real_pedestrian_holds_the_known_number_of_points(shared):
    scans = KittiScans(evaluation_files([shared / "data/kitti_object"]), rpn_config().data)
    labels = scans.labels(0)
    # The count of 376 is for the box upright in the camera's frame, which leans by a degree.
    assert box_fit(scans.points(0), labels, 0)[0] == pytest.approx(376, abs=3)
    column, row, depth = labels.camera.project(labels.centres)[:, 0]
    assert (column / depth, row / depth) == pytest.approx((761.6, 225.5), abs=4)
    assert labels.camera.width == 1224


def test_the_picture_sets_the_width_of_the_view(kitti):
    assert first_scan(kitti).cloud.xyz[1].min() == -12
    (kitti / "training/image_2").mkdir()
    Image.new("L", (621, 4)).save(kitti / "training/image_2/0.PNG")
    assert first_scan(kitti).cloud.xyz[1].min() > 0


def test_names_may_differ_in_padding_and_case_among_stray_files(kitti):
    training = kitti / "training"
    (training / "velodyne/000000.bin").rename(training / "velodyne/0.BIN")
    (training / "label_2/000000.txt").rename(training / "label_2/00.TXT")
    for stray in (".DS_Store", "._000001.bin", "notes.md"):
        (training / "velodyne" / stray).write_text("x")
    write_list(kitti, "val.txt", "\ufeff000000\r\n3.bin \r\n# the end\r\n")
    assert split_numbers(kitti) == ([1, 2, 4], [0, 3], "")
    assert len(first_scan(kitti).labels.types) == 2


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("velodyne/000000.bin", "x" * 17, r"000000\.bin has 17 bytes"),
        ("velodyne/0.bin", "", "are the same frame"),
        ("calib/000000.txt", CALIBRATION.replace("P2", "P3"), r"000000\.txt has no line 'P2:'"),
        ("calib/000000.txt", CALIBRATION.replace(" -0.5", ""), r"\.txt, line 3: expected 12"),
        ("calib/000000.txt", CALIBRATION.replace("rect: 1", "rect: 0"), "'R0_rect' holds no rot"),
        ("label_2/000000.txt", LABELS + "Car 1 2\n", r"\.txt, line 4: expected a type and 14"),
        ("label_2/000000.txt", LABELS.replace(".", ","), "line 1: '0,30' has a decimal comma"),
        ("label_2/000000.txt", LABELS.replace("5.0", "0"), "line 3: .* must be positive"),
        ("label_2/000000.txt", "0 7 " + car_line(9, 0), "line 1: .* Tracking labels"),
        ("../ImageSets/val.txt", "1\n77\n", r"val\.txt, line 2: .* has no scan '77'"),
        ("../ImageSets/val.txt", "\n", r"val\.txt names no scan"),
    ],
)
def test_bad_files_are_named(kitti, file, content, message):
    (kitti / "ImageSets").mkdir()
    (kitti / "training" / file).write_text(content)
    with pytest.raises(InputError, match=message):
        first_scan(kitti)


def test_a_folder_in_another_layout_is_refused(tmp_path):
    with pytest.raises(InputError, match="not laid out as KITTI's"):
        split_numbers(tmp_path)
    (tmp_path / "velodyne").mkdir()
    with pytest.raises(InputError, match=r"holds no \.bin scans"):
        split_numbers(tmp_path)


@pytest.mark.parametrize("inside", [".", "training", "training/velodyne"])
def test_without_lists_a_fifth_validates(kitti, inside):
    train, val, warning = split_numbers(kitti / inside)
    assert (train, val, warning) == ([0, 1, 2, 3], [4], "")
    assert len(evaluation_files([kitti / inside])) == 5


def test_lists_choose_the_splits(kitti):
    write_list(kitti, "train.txt", "2\n0\n")
    assert split_numbers(kitti) == ([2, 0], [1, 3, 4], "")
    write_list(kitti, "val.txt", "1\n")
    assert split_numbers(kitti) == ([2, 0], [1], "")
    own = write_list(kitti, "mine.txt", "3\n4\n")
    assert split_numbers(kitti, val_paths=[own]) == ([2, 0], [3, 4], "")
    assert split_numbers(own, val_paths=[kitti]) == ([3, 4], [1], "")


def test_padding_counts_in_a_name_that_is_no_number(kitti):
    for old, new in (("000000", "scan1"), ("000001", "scan01")):
        for file in list(kitti.glob(f"training/*/{old}.*")):
            file.rename(file.with_stem(new))
    stems = [(files.scan.stem, files.labels.stem) for files in evaluation_files([kitti])]
    assert sorted(stems[3:]) == [("scan01", "scan01"), ("scan1", "scan1")]


def test_with_validation_data_every_scan_trains(kitti, tmp_path):
    other = write_kitti(tmp_path / "other", scans=2)
    assert split_numbers(kitti, val_paths=[other]) == ([0, 1, 2, 3, 4], [0, 1], "")
    assert split_numbers(kitti, other)[:2] == ([0, 1, 2, 3, 0, 1], [4])


def test_too_little_data_trains_without_validation(kitti):
    (kitti / "training/label_2/000004.txt").write_text("")
    train, val, warning = split_numbers(kitti)
    assert (train, val) == ([0, 1, 2, 3, 4], None) and "Too few" in warning
    (kitti / "training/velodyne/000004.bin").unlink()
    assert split_numbers(kitti)[:2] == ([0, 1, 2, 3], None)


def test_listing_opens_no_scan_and_no_label(kitti):
    for path in kitti.glob("training/*/*"):
        path.write_bytes(b"\0")
    assert split_numbers(kitti, val_paths=[kitti])[0] == [0, 1, 2, 3, 4]


def test_prediction_takes_files_folders_and_lists(kitti, tmp_path):
    scans = kitti / "training/velodyne"
    assert len(find_scans([kitti])) == len(find_scans([scans, scans / "000001.bin"])) == 5
    assert [f.scan.name for f in find_scans([write_list(kitti, "a.txt", "3")])] == ["000003.bin"]
    assert len(find_scans([kitti, shutil.copytree(scans, tmp_path / "copy")])) == 10
    with pytest.raises(InputError, match="is not a scan and contains no scans"):
        find_scans([kitti / "training/calib"])
