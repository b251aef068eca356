"""The weights that ship, on recordings of real rooms."""

import numpy as np
import pytest

from graphkit.formats.images import read_rgb
from support import videos
from support.cli import graphkit, graphkit_json

pytestmark = [pytest.mark.slow, pytest.mark.grappler]


@pytest.mark.parametrize(
    ("scene", "share"),
    [("7scenes/redkitchen", 0.45), ("tum_rgbd/rgbd_dataset_freiburg3_cabinet_keyframes", 0.6)],
)
def test_depth_beats_a_constant_by_far(shared, scene, share):
    figures = graphkit_json(
        "evaluate", "rooms", "--data", shared / "data" / scene, "--examples", 20
    )
    assert figures["metrics"]["abs_rel_scaled"] < share * figures["baseline"]["abs_rel_scaled"]


def test_the_kitchen_as_a_video_gives_its_path(shared, tmp_path):
    folder = shared / "data/7scenes/redkitchen/seq-01"
    video = videos.encode(
        tmp_path / "kitchen.mp4", [*map(read_rgb, sorted(folder.glob("*.color.*")))]
    )
    graphkit("predict", "rooms", video, "--output", tmp_path)
    cameras = np.array([np.loadtxt(file) for file in sorted(folder.glob("*.pose.txt"))])
    left, _, right = np.linalg.svd(cameras[:, :3, :3])  # the files' rotations are rounded
    cameras[:, :3, :3] = left @ right
    assert videos.evo_errors(tmp_path, np.arange(140) / 30, cameras)[1] < 0.4 * videos.line_error(
        cameras
    )
    assert set(videos.column(tmp_path, "motion")) == {"moving"}


def test_clips_of_a_camera_that_mostly_turns_have_too_little_parallax(shared):
    data = shared / "data/tum_rgbd/rgbd_dataset_freiburg1_rpy"
    assert (
        "too little parallax"
        in graphkit("evaluate", "rooms", "--data", data, "--examples", 3).stderr
    )
