"""Every input of a built-in stage is used, or counted and named. So is every NaN among them."""

import shutil

import numpy as np
import pytest
from PIL import Image

from graphkit import InputError
from graphkit.formats.kitti import read_scan
from graphkit.stages.deepv2d.data.readers.footage import list_frame_files
from graphkit.stages.deepv2d.data.readers.recordings import read_depth
from graphkit.stages.odometry.kitti import find_drives, open_all
from graphkit.stages.odometry.options import ModelOptions
from graphkit.stages.rpn.prediction import find_scans
from support import deepv2d, odometry, rpn
from support.cli import graphkit, graphkit_json
from support.deeplab import make_stage
from support.labelled import labelme_file, save
from support.notices import warned

PICTURE = np.zeros((32, 32, 3), np.uint8)
MASK = np.tri(32, dtype=np.uint8)


def check(stage, data, status=0):
    """The report of check-data, with its warnings of skipped files under "skipped"."""
    report = graphkit_json("check-data", "--stage", stage, data, status=status)
    return report | {"skipped": [text for text in report["warnings"] if "Skipped" in text]}


def examples_in(folder):
    """The names of a segmentation data set's images, and the warnings of skipped ones."""
    found, said = warned(lambda: make_stage("deeplab", data=[folder])._collection)
    names = [scene.name.removeprefix(f"{folder}/") for scene in (*found.train, *found.val)]
    return names, [text for text in said if "Skipped" in text]


@pytest.mark.parametrize("names", [["x/a", "x/y/a", "z/a"], ["a", "x/a"]])
@pytest.mark.parametrize(
    ("image", "labels"),
    [
        ("images/{}.png", "masks/{}.png"),
        ("train/images/{}.png", "train/labels/{}.png"),
        ("{}.png", "{}_mask.png"),
        ("{}.png", "{}.json"),
    ],
)
def test_labelled_pictures_in_subfolders_are_examples(tmp_path, names, image, labels):
    shape = {"label": "cat", "points": [[1, 1], [9, 9]], "shape_type": "rectangle"}
    content = labelme_file("a.png", (32, 32), [shape]) if labels.endswith("json") else MASK
    for name in names:
        save(tmp_path / image.format(name), PICTURE)
        save(tmp_path / labels.format(name), content)
    save(tmp_path / "README.md", "Not a picture.")
    assert examples_in(tmp_path) == ([image.format(name) for name in names], [])


def test_pictures_in_no_split_are_counted_once_and_without_their_masks(tmp_path):
    for name in "abc":
        save(tmp_path / f"images/{name}.png", PICTURE)
        save(tmp_path / f"masks/{name}.png", MASK)
    for name in ("train.txt", "images/d.heic", "images/more/e.png", "images/notes.txt", ".x/f.png"):
        save(tmp_path / name, "a\nb")
    (tmp_path / "images/loop").symlink_to(tmp_path)
    (tmp_path / "test").mkdir()
    names, (said,) = examples_in(tmp_path)
    assert names == ["images/a.png", "images/b.png"]
    assert f"3 pictures in {tmp_path}: images/c.png, images/d.heic, images/more/e.png." in said


def test_deeplab_predicts_at_any_depth_and_not_its_own_results(tmp_path, trained_run):
    for name in ("a.png", "x/a.png", "x/b.gif"):
        save(tmp_path / name, PICTURE)
    Image.fromarray(PICTURE).save(tmp_path / "c.jfif")
    save(tmp_path / "d.heic", "")
    for _ in range(2):
        said = graphkit("predict", trained_run("deeplab"), tmp_path, "--output", tmp_path / "out")
        masks = [str(f.relative_to(tmp_path / "out")) for f in tmp_path.rglob("*_mask.png")]
        assert sorted(masks) == ["a_mask.png", "c_mask.png", "x/a_mask.png", "x/b_mask.png"]
        assert "Skipped 1 picture" in said.stderr and "d.heic" in said.stderr


def test_rpn_names_the_scans_that_it_does_not_train_on(tmp_path):
    rpn.write_kitti(tmp_path, scans=4)
    rpn.write_list(tmp_path, "train.txt", "0\n1")
    rpn.write_list(tmp_path, "val.txt", "2")
    for name in ("more/000009.bin", "000010.pcd", "README.md"):
        save(tmp_path / "training/velodyne" / name, "")
    others, unlisted = check("rpn", tmp_path)["skipped"]
    assert "2 scans" in others and "000010.pcd, more/000009.bin." in others
    assert "1 scan" in unlisted and "000003.bin" in unlisted


def test_rpn_predicts_at_any_depth_and_names_the_rest(tmp_path):
    for name in ("plain/a.bin", "plain/x/a.bin", "plain/b.pcd", "kitti/testing/velodyne/7.bin"):
        save(tmp_path / name, "")
    found, (said,) = warned(find_scans, [tmp_path / "plain"])
    assert [str(folder / files.scan.name) for files, folder in found.items()] == [
        "a.bin",
        "x/a.bin",
    ]
    assert "b.pcd" in said
    rpn.write_kitti(tmp_path / "kitti", scans=1)
    assert "testing/velodyne/7.bin" in warned(find_scans, [tmp_path / "kitti"])[1][0]


def test_odometry_names_the_frames_and_drives_that_it_leaves_out(tmp_path):
    odometry.write_sequence(tmp_path, frames=3)
    shutil.copytree(tmp_path / "sequences/00", tmp_path / "sequences/more/01")
    for name in ("000001 copy.bin", "000003.pcd"):
        save(tmp_path / "sequences/00/velodyne" / name, "")
    options = ModelOptions(sensor="lidar")
    (drive,), said = warned(lambda: open_all(find_drives(tmp_path), options, None))
    assert drive.length == 3 and len(said) == 3
    for text, name in zip(
        said, ["sequences/more/01", "000003.pcd", "000001 copy.bin"], strict=True
    ):
        assert "Skipped 1 " in text and name in text


def test_deepv2d_names_the_frames_that_it_leaves_out(tmp_path):
    deepv2d.write_plain(tmp_path, *deepv2d.recording(6))
    (tmp_path / "depth/3.png").unlink()
    for name in ("6.heic", "later/7.png"):
        save(tmp_path / "images" / name, "")
    pictures, depthless = check("stage2", tmp_path)["skipped"]
    assert "6.heic, later/7.png" in pictures and "1 frames without depth" in depthless
    assert warned(list_frame_files, tmp_path)[1] == [pictures]
    save(tmp_path / "images/0.jpg", PICTURE)
    with pytest.raises(InputError, match=r"0\.jpg and 0\.png are the same frame"):
        list_frame_files(tmp_path)


def test_points_that_are_not_finite_are_left_out_with_a_warning(tmp_path):
    rows = np.float32([[1, 2, 3, 0.5], [np.nan, 2, 3, 0.5], [4, 5, 6, np.inf]])
    rows.tofile(file := tmp_path / "a.bin")
    points, (said,) = warned(read_scan, file)
    assert points.tolist() == [[1, 2, 3, 0.5]] and "NaN or infinity" in said
    assert read_scan(file, reflectance=False)[:, :3].tolist() == [[1, 2, 3], [4, 5, 6]]
    rows[1:].tofile(file)
    with pytest.raises(InputError, match=r"Every point of .*a\.bin holds NaN"):
        read_scan(file)


def test_depth_that_is_not_finite_is_unknown_with_a_warning(tmp_path):
    np.save(tmp_path / "depth.npy", [[2, np.nan, np.inf]])
    depth, (said,) = warned(read_depth, tmp_path / "depth.npy")
    assert depth.tolist() == [[2, 0, 0]] and "NaN or infinity" in said


def test_check_data_finds_a_nan_in_any_record(tmp_path):
    images, depths, cameras = deepv2d.recording(6)
    cameras[-1, 0, 3] = np.nan
    deepv2d.write_records(tmp_path, images, depths, cameras)
    (problem,) = check("stage2", tmp_path, status=2)["problems"]
    assert "record 1 holds NaN or infinity in 'poses'" in problem


@pytest.mark.slow
def test_inputs_that_hold_nothing_get_no_silent_answer(tmp_path, trained_run):
    for name in "ab":
        save(tmp_path / f"clip/{name}.png", PICTURE)
    np.save(tmp_path / "clip/depth.npy", np.full((32, 32), np.nan))
    flags = [tmp_path / "clip", "--output", tmp_path / "out"]
    assert "holds no depth" in graphkit("predict", trained_run("stage1"), *flags, status=2).stderr
    save(tmp_path / "clip/empty.bin", "")
    assert "too few points" in graphkit("predict", trained_run("rpn"), *flags).stderr
