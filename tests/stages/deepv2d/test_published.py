"""The paper's test sets, in miniature. Each frame's brightness is ten times its number."""

import os
import pickle

import numpy as np
import pytest
from PIL import Image

from graphkit import InputError
from graphkit.stages.deepv2d.data.datasets import Catalogue
from graphkit.stages.deepv2d.evaluation.metrics import DepthScore
from support import deepv2d
from support.cli import graphkit, graphkit_json, train

SCENE = "scene0688_00"


def save_frame(path, number, size=(48, 64)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((*size, 3), 10 * number, np.uint8)).save(path)


def clips_of(*paths):
    config = deepv2d.config(*deepv2d.TINY, data=paths)
    return Catalogue(config).for_evaluation(config)


def numbers(clip):
    return np.rint(clip.images.mean((1, 2, 3)) / 10).tolist()


def halves(near, far, size=(48, 64)):
    """Two thirds of the rows are `near`, so that is the median."""
    return np.where(np.indices(size)[0] % 3, near, far).astype("f")


@pytest.fixture
def scannet(tmp_path):
    scene = tmp_path / "scans" / SCENE
    for kind in ("depth", "pose", "intrinsic"):
        (scene / kind).mkdir(parents=True)
    for number in range(20):
        save_frame(scene / f"color/{number}.jpg", number, (97, 130))
        pose = np.eye(4) + np.eye(4, k=3) * 0.01 * number**2
        np.savetxt(scene / f"pose/{number}.txt", pose if number != 17 else np.full((4, 4), -np.inf))
        depth = halves(2000, 4000 if number == 5 else 12_000)
        Image.fromarray(depth.astype(np.uint16)).save(scene / f"depth/{number}.png")
    np.savetxt(
        scene / "intrinsic/intrinsic_depth.txt", [[600, 0, 319.5], [0, 600, 239.5], [0, 0, 1]]
    )
    lines = [
        f"/elsewhere/{SCENE}/{folder}/frame-{number:06}.{ending}\n"
        for pair in ((5, 7), (14, 17))
        for folder, ending in (("rgb", "color.jpg"), ("depth", "depth.png"))
        for number in pair
    ]
    (tmp_path / "scannet_test.txt").write_text("".join(lines))
    return tmp_path / "scannet_test.txt", tmp_path / "scans"


def test_scannet_takes_the_pair_and_six_frames_around_with_the_depth_cameras_intrinsics(scannet):
    clips = clips_of(*scannet)
    assert [numbers(clips.clip(i)) for i in (0, 1)] == [
        [5, 7, 1, 1, 2, 8, 11, 14],
        [14, 17, 5, 8, 11, 17, 19, 19],
    ]
    assert clips.clip(0).intrinsics == pytest.approx([45, 40, 23.5, 15.5])
    with pytest.raises(InputError, match=r"line 1: .* second --data"):
        clips_of(scannet[0]).clip(0)


def test_scannet_is_averaged_per_image_and_scores_only_the_pairs_pose(scannet, trained_run):
    data = [word for path in scannet for word in ("--data", path)]
    baseline = graphkit_json("evaluate", trained_run("stage2"), *data)["baseline"]
    # A third of the first image is off by half; the second's far third is out of range.
    assert baseline["abs_rel_scaled"] == pytest.approx((1 / 6 + 0) / 2)
    assert baseline["translation_m"] == pytest.approx(0.49 - 0.25)


def test_scannets_scale_is_fitted_between_half_a_metre_and_eight():
    score = DepthScore("scannet")
    score.add(np.array([[0.3, 0.3, 9, 9, 2]]), np.array([[0.3, 0.3, 9, 9, 1]]))
    assert score.result()["abs_rel_scaled"] == pytest.approx(4 / 5)


@pytest.fixture
def nyu(tmp_path):
    for name, count in (("10", 5), ("2", 3)):
        for number in range(count):
            save_frame(tmp_path / f"nyu/{name}/{number:03}.png", number + count)
        np.savetxt(tmp_path / f"nyu/{name}/intrinsics.txt", [52, 52, 32, 24])
    np.save(tmp_path / "nyu_groundtruth.npy", [halves(2, 4, (480, 640)), halves(3, 3, (480, 640))])
    return tmp_path / "nyu_groundtruth.npy"


def test_nyu_takes_all_of_a_folders_frames_for_eight_rounds(nyu, trained_run):
    clips = clips_of(nyu)
    assert [numbers(clips.clip(i)) for i in (0, 1)] == [[5, 6, 7, 8, 9], [3, 4, 5]]
    assert [np.median(clips.truth(i)) for i in (0, 1)] == [2, 3]
    said = graphkit("evaluate", trained_run("stage2"), "--data", nyu).stdout
    assert "8 rounds" in said and "NYU protocol" in said
    # Rows 20 to 458 hold 146 multiples of 3.
    assert f"{146 / 439 * 0.5 / 2:.4g}" in next(
        line for line in said.splitlines() if "abs_rel_scaled" in line
    )


def test_a_test_set_is_not_trained_on_and_must_be_whole(nyu, tmp_path):
    assert (
        "only `graphkit evaluate`"
        in train("stage2", tmp_path / "run", "--data", nyu, status=2).stderr
    )
    with pytest.raises(InputError, match=r"Give .*nyu_groundtruth.npy as --data"):
        clips_of(tmp_path)
    (tmp_path / "nyu/extra").mkdir()
    with pytest.raises(InputError, match="has 3 folders"):
        clips_of(nyu)


@pytest.fixture
def kitti(tmp_path):
    day, drive = tmp_path / "raw/day", "day/drive_sync/image_02/data"
    for number in range(6):
        save_frame(tmp_path / f"raw/{drive}/{number:010}.png", number, (75, 248))
    for kind in ("velodyne_points", "oxts"):
        (day / f"drive_sync/{kind}/data").mkdir(parents=True)
    (day / "calib_cam_to_cam.txt").write_text(
        "P_rect_02: 144 0 124 0 0 144 37 0 0 0 1 0\nR_rect_00: 1 0 0 0 1 0 0 0 1"
    )
    (day / "calib_velo_to_cam.txt").write_text("R: 0 -1 0 0 0 -1 1 0 0\nT: 0 0 0")
    (day / "calib_imu_to_velo.txt").write_text("R: 1 0 0 0 1 0 0 0 1\nT: 0 0 0")
    (tmp_path / "test_files_eigen.txt").write_text(
        "".join(f"{drive}/{n:010}.png\n" for n in (3, 2, 5))
    )
    return tmp_path / "kitti_groundtruth.pickle", tmp_path / "raw"


@pytest.mark.parametrize("protocol", [2, 3, 5])
def test_kitti_scores_the_listed_images_that_have_a_map(kitti, protocol):
    maps = [(np.int64(2), halves(10, 90, (75, 248))), (0, halves(20, 40, (75, 248)))]
    kitti[0].write_bytes(pickle.dumps(maps, protocol))
    clips = clips_of(*kitti)
    assert [numbers(clips.clip(i)) for i in range(len(clips))] == [[5, 3, 4, 5, 5], [3, 1, 2, 4, 5]]
    assert (clips.protocol, clips.rounds, clips.truth(1).max()) == ("kitti", 5, 40)


def test_kitti_is_evaluated_and_its_pickle_runs_nothing(kitti, tmp_path, trained_run):
    class Surprise:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    command = ["evaluate", trained_run("stage2"), "--data", kitti[0], "--data", kitti[1]]
    kitti[0].write_bytes(pickle.dumps([(0, halves(20, 40, (75, 248)))]))
    # Garg's crop keeps rows 30 to 73, of which 15 are far.
    assert graphkit_json(*command)["baseline"]["abs_rel"] == pytest.approx(15 / 44 * 0.5)
    kitti[0].write_bytes(pickle.dumps([(0, Surprise())]))
    assert "mkdir, which is no array" in graphkit(*command, status=2).stderr
    assert not (tmp_path / "ran").exists()


def test_kittis_pickle_cannot_make_pointers_of_its_bytes(kitti):
    class Pointers:
        def __reduce__(self):
            return np.ndarray, ((1, 1), np.dtype(object), bytes(8))

    kitti[0].write_bytes(pickle.dumps([(0, Pointers())]))
    with pytest.raises(InputError, match="not of numbers"):
        clips_of(*kitti)
