"""Public data sets as their own documentation describes them, gaps included."""

import shutil

import numpy as np
import pytest

from graphkit import InputError
from graphkit.stages.deepv2d.data.alignment import warp_error
from graphkit.stages.deepv2d.data.checks import check_data
from graphkit.stages.deepv2d.data.datasets import Catalogue
from graphkit.stages.deepv2d.data.readers.footage import ImageSequence, list_frame_files
from support import deepv2d
from support.notices import warned


def everything(path, *overrides):
    config = deepv2d.config(*overrides, data=[path])
    return Catalogue(config).for_evaluation(config)


def test_seven_scenes_colour_has_its_own_focal_length_and_depth_moves_into_its_view(tmp_path):
    depth = np.full((480, 640), 2.0)
    depth[240 + 117 - 2 : 240 + 117 + 3, 320 - 234 - 2 : 320 - 234 + 3] = 1  # along (-0.4, 0.2, 1)
    deepv2d.write_seven_scenes(
        tmp_path, [np.zeros((480, 640, 3), np.uint8)] * 2, [depth] * 2, [np.eye(4)] * 2
    )
    np.savetxt(tmp_path / "camera-intrinsics.txt", [[585, 0, 320], [0, 585, 240], [0, 0, 1]])
    clip = everything(tmp_path, "model.height=480", "model.width=640").clip(0)
    assert clip.intrinsics.tolist() == [525, 525, 320, 240]
    assert np.argwhere(clip.depth == 1).mean(0).tolist() == [240 + 105, 320 - 210]
    assert np.mean(clip.depth > 0) == pytest.approx((525 / 585) ** 2, abs=0.005)
    assert ImageSequence(list_frame_files(tmp_path / "seq-01")).intrinsics().tolist() == [
        525,
        525,
        320,
        240,
    ]
    (tmp_path / "camera-intrinsics.txt").rename(tmp_path / "intrinsics.txt")
    assert everything(tmp_path, "model.width=640").clip(0).intrinsics[0] == 585


def test_the_kitchen_lines_up_better_so(shared, tmp_path):
    kitchen = shared / "data/7scenes/redkitchen"
    (tmp_path / "seq-01").mkdir()
    for file in (kitchen / "seq-01").iterdir():
        (tmp_path / "seq-01" / file.name).symlink_to(file)
    (tmp_path / "intrinsics.txt").write_text("585 585 320 240")
    ours, literal = (
        warp_error([everything(path).clip(i) for i in range(5, 140, 20)])
        for path in (kitchen, tmp_path)
    )
    assert ours < 0.9 * literal


@pytest.mark.parametrize("file", ["intrinsic/intrinsic_color.txt", "intrinsics_color.txt"])
@pytest.mark.parametrize("size", [(968, 1296), (480, 640)])
def test_scannets_intrinsics_are_scaled_to_shrunken_frames(tmp_path, room, file, size):
    deepv2d.write_scannet(tmp_path, *room)
    (tmp_path / "intrinsic/intrinsic_color.txt").unlink()
    height, width = size
    np.savetxt(
        tmp_path / file,
        [
            [0.85 * width, 0, (width - 1) / 2],
            [0, 0.85 * height * 4 / 3, (height - 1) / 2],
            [0, 0, 1],
        ],
    )
    np.testing.assert_allclose(everything(tmp_path).clip(0).intrinsics, deepv2d.INTRINSICS)
    report = check_data(deepv2d.config(data=[tmp_path]), quick=True)
    assert not report.problems and "scaled to fit" in report.facts["read as"]


def test_lost_poses_are_counted_and_scored_by_no_neighbour_twice(tmp_path, room):
    deepv2d.write_scannet(tmp_path, *room)
    for frame in (5, 6):
        (tmp_path / f"pose/{frame}.txt").write_text("-inf -inf -inf -inf\n" * 4)
    assert "Skipped 2 of 12 frames" in check_data(deepv2d.config(data=[tmp_path]), True).warnings[0]
    assert everything(tmp_path).indices_to_score(None) == [0, 1, 2, 3, 4, 7, 8, 9, 10, 11]


def test_tums_lost_rows_and_sequences_without_truth_are_counted(tmp_path, room):
    truth = deepv2d.write_tum(tmp_path / "a", *room) / "groundtruth.txt"
    rows = np.loadtxt(truth)
    rows[3, 1:], rows[8, 4:] = np.nan, 0
    np.savetxt(truth, rows)
    (deepv2d.write_tum(tmp_path / "b", *room) / "groundtruth.txt").unlink()
    clips, said = warned(everything, tmp_path)
    assert len(clips) == 10
    assert [text.partition(",")[0].replace(f" of {truth}", "") for text in said] == [
        "Skipped 2 of 12 rows",
        "Skipped 1 of 2 sequences",
        "Skipped 2 frames without a pose",
    ]
    with pytest.raises(InputError, match=r"b has no groundtruth\.txt"):
        everything(tmp_path / "b")


def test_kittis_missing_scans_are_counted(shared, tmp_path):
    shutil.copytree(shared / "data/kitti_raw", tmp_path / "raw", copy_function=shutil.copyfile)
    (drive,) = tmp_path.glob("raw/*/*_sync")
    shutil.copytree(
        drive, drive.with_name("other_sync"), ignore=shutil.ignore_patterns("velodyne*")
    )
    sorted(drive.glob("velodyne_points/data/*.bin"))[2].unlink()
    clips, said = warned(everything, tmp_path / "raw")
    assert (
        len(clips) == 4
        and "1 of 2 sequences, which have no scans" in said[0]
        and "1 frames without a scan" in said[1]
    )


def test_records_are_all_trained_on_and_their_shared_frames_are_seen(tmp_path, room):
    images, depths, cameras = room
    deepv2d.write_records(tmp_path / "a", images[:8], depths[:8], cameras[:8])
    deepv2d.write_records(tmp_path / "b", images[7:], depths[7:], cameras[7:])
    config = deepv2d.config(data=[tmp_path / "a", tmp_path / "b"])
    train, val = Catalogue(config).splits(config)
    assert (len(train), val) == (5, None)
    assert (
        "overlap"
        in check_data(deepv2d.config(data=[tmp_path / "a"], val=[tmp_path / "b"]), False).warnings[
            0
        ]
    )
