"""What `evaluate --sequence` measures, and the recordings that it takes."""

import json
import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from graphkit import InputError, Outputs
from graphkit.geometry import rigid
from graphkit.stages.deepv2d.evaluation.paths import PathScore
from graphkit.stages.deepv2d.evaluation.video_depth import WHERE_GIVEN, VideoDepthScore
from support import deepv2d
from support.cli import graphkit_json
from support.deeplab import make_stage
from support.videos import QUICK, walk

STEPS = np.arange(5.0) - 2


def sliding(degrees_per_step, metres_per_step=1.0):
    """Return five cameras on the x axis, each turned further about y."""
    turns = Rotation.from_rotvec(np.outer(degrees_per_step * STEPS, [0, 1, 0]), degrees=True)
    return rigid(turns.as_matrix(), np.outer(metres_per_step * STEPS, [1, 0, 0]))


def elsewhere(cameras, seed):
    """Return `cameras` in another world, at three times the scale."""
    rng = np.random.default_rng(seed)
    moved = rigid(Rotation.random(rng=rng).as_matrix(), rng.normal(size=3)) @ cameras
    moved[:, :3, 3] *= 3
    return moved


def scored(found, truth, lost=(0,) * 5, shot=(0,) * 5):
    score = PathScore()
    score.add(found, truth, np.array(lost, bool), np.array(shot))
    return score.result(), score.baseline()


@pytest.mark.parametrize("seed", range(4))
def test_a_right_straight_path_has_no_error_in_any_world(seed):
    result, baseline = scored(elsewhere(sliding(10), seed), sliding(10))
    assert result == pytest.approx(dict.fromkeys(result, 0), abs=1e-5)
    # A camera that never turns is off by 20, 10, 0, 10 and 20 degrees.
    expected = {"ate": 0, "orientation_error": 200**0.5, "orientation_error_max": 20}
    assert baseline == pytest.approx(expected, abs=1e-6)


def test_turning_the_wrong_way_shows_although_the_positions_fit():
    result, _ = scored(elsewhere(sliding(-10), 0), sliding(10))
    assert result["ate"] == pytest.approx(0, abs=1e-6)
    assert result["orientation_error"] == pytest.approx(800**0.5)


def test_sliding_the_wrong_way_without_turning_shows_in_the_direction():
    result, _ = scored(elsewhere(sliding(0, -1), 0), sliding(0))
    assert [result["ate"], result["orientation_error"]] == pytest.approx([0, 0], abs=1e-6)
    assert result["direction_error"] == pytest.approx(180)


def test_angles_are_scored_within_shots_and_positions_over_all_frames():
    truth, found = sliding(10), sliding(10)
    found[[1, 3]] = elsewhere(truth[[1, 3]], 1)
    found[2] = elsewhere(truth[[2]], 2)
    result, _ = scored(found, truth, lost=[0, 0, 1, 0, 0], shot=[4, 1, 4, 1, 4])
    assert result["orientation_error_max"] == pytest.approx(0, abs=1e-6) and result["ate"] > 0.3
    assert scored(found, truth)[0]["orientation_error"] > 30
    assert scored(found, truth, shot=range(5))[0]["orientation_error"] is None


def test_a_frame_without_a_true_pose_is_left_out():
    truth, found = sliding(10), sliding(10)
    truth[1], found[1] = np.nan, elsewhere(found[[1]], 0)
    result, _ = scored(found, truth)
    assert result == pytest.approx(dict.fromkeys(result, 0), abs=1e-5)


def test_depth_where_given_leaves_out_the_holes_for_model_and_baseline():
    truth = np.float32([[1, 2, 4, 10, 10]])
    depth = np.float32([[3, 6, 15, 0, 0]])
    model, constant = VideoDepthScore("whole"), VideoDepthScore("whole", is_baseline=True)
    for score in (model, constant):
        score.add(truth, depth, in_metres=False)
    assert model.result()[WHERE_GIVEN] == pytest.approx(0.25 / 3)  # 1, 2 and 5
    assert constant.result()[WHERE_GIVEN] == pytest.approx((1 + 0.5) / 3)  # 2 everywhere
    assert model.result()["abs_rel_scaled"] == pytest.approx((0.25 + 0.5 + 0.5) / 5)
    assert constant.result()["abs_rel_scaled"] == pytest.approx((3 + 1 + 0.6 + 0.6) / 5)
    assert model.result()["abs_rel"] is None
    model.add(truth, 2 * truth, in_metres=True)
    assert model.result()["abs_rel"] == pytest.approx(1)


def test_a_frame_without_depth_counts_everywhere_but_where_given():
    score = VideoDepthScore("whole")
    own = score.add(np.float32([[1, 2, 4]]), np.zeros((1, 3), np.float32), in_metres=True)
    assert own["abs_rel"] == pytest.approx(0.5) and score.result()[WHERE_GIVEN] is None


@pytest.fixture
def recording(tmp_path):
    room, images, cameras = walk(frames=12)
    folder = deepv2d.write_plain(tmp_path / "data", images, map(room.depth, cameras), cameras)
    np.savetxt(folder / "intrinsics.txt", [room.intrinsics])
    return folder


def without_depth(folder):
    shutil.rmtree(folder / "depth")


def without_poses(folder):
    (folder / "poses.txt").unlink()


def with_distortion(folder):
    with (folder / "intrinsics.txt").open("a") as file:
        file.write("-0.01")


def as_transforms(folder):
    """Replace the poses and intrinsics by a transforms.json at ten times the scale."""
    room, _, cameras = walk(frames=12)
    matrices = (cameras * [1, -1, -1, 10])[:, :3].tolist()
    frames = [{"file_path": f"{n}.png", "transform_matrix": m} for n, m in enumerate(matrices)]
    values = room.intrinsics + np.array([0, 0, 0.5, 0.5])
    lens = dict(zip(("fl_x", "fl_y", "cx", "cy"), values, strict=True))
    (folder / "transforms.json").write_text(json.dumps({**lens, "frames": frames}))
    (folder / "intrinsics.txt").unlink()
    without_poses(folder)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (without_depth, "depth does not exist"),
        (without_poses, "poses.txt does not exist"),
        (as_transforms, "poses.txt does not exist"),
        (with_distortion, "gives lens distortion"),
    ],
)
def test_what_only_a_whole_video_can_use_is_refused_for_clips(recording, change, said):
    change(recording)
    stage = make_stage("stage2", data=[recording])
    with pytest.raises(InputError, match=f"{said}.*--sequence"):
        stage.training_data()
    data = stage.evaluation_data()
    with pytest.raises(InputError, match=said):
        data.clip(0)
    assert data.stretches[0].video.lens((120, 160)).distorts == (change is with_distortion)


def test_graphkits_own_estimates_are_no_truth(recording):
    as_transforms(recording)
    file = recording / "transforms.json"
    content = file.read_bytes()
    file.unlink()
    Outputs().write(file, content)
    with pytest.raises(InputError, match=r"transforms\.json was written by graphkit"):
        make_stage("stage2", data=[recording]).evaluation_data()


@pytest.mark.parametrize("change", [without_depth, without_poses, as_transforms])
def test_a_recording_with_part_of_the_truth_gets_the_scores_that_it_allows(recording, change):
    change(recording)
    words = "evaluate", "rooms", *QUICK, "--data", recording, "--sequence", "--examples", 2
    figures = graphkit_json(*words)
    metrics, baseline = figures["metrics"], figures["baseline"]
    assert metrics["abs_rel"] is None and metrics["shots"] == 1 and metrics["depth_share"] > 0.5
    for name in ("ate", "orientation_error"):
        if change is without_poses:
            assert metrics[name] is None
        else:
            assert metrics[name] < 0.5 * baseline[name]
    if change is without_depth:
        assert metrics[WHERE_GIVEN] is None
    else:
        assert metrics[WHERE_GIVEN] < baseline[WHERE_GIVEN]
