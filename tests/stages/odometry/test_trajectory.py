import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from graphkit.errors import InputError
from graphkit.stages.odometry.metrics import Track, score
from graphkit.stages.odometry.poses import chain, from_motions
from graphkit.stages.odometry.trajectory import evaluate_trajectory
from support.cli import graphkit_json
from support.notices import warned
from support.odometry import random_poses, row, write_pose_file


def straight(frames, step):
    return chain(from_motions(np.tile([0, 0, step, 0, 0, 0], (frames - 1, 1))))


@pytest.mark.parametrize(
    ("example", "align", "figures"),
    [
        (0, "sim3", (2.884113, 0.249056, 8.386619)),
        (0, "none", (72.109182, 0.249056, 349.640435)),
        (1, "none", (2.606843, 0.287707, 17.919055)),
        (1, "sim3", (2.527535, 0.287707, 10.729500)),
    ],
)
def test_known_figures_for_kitti_sequence_09(shared, example, align, figures):
    folder = shared / "data" / "kitti_odometry_eval"
    metrics = graphkit_json(
        *("evaluate", "--stage", "odometry", "--align", align),
        *("--trajectory", folder / "results" / f"example_{example}" / "09.txt"),
        *("--data", folder / "poses" / "09.txt"),
    )["metrics"]
    np.testing.assert_allclose([metrics[k] for k in ("t_rel", "r_rel", "ate")], figures, atol=6e-7)


def test_a_scale_error_on_a_straight_road():
    scores = score([Track.from_common_start(straight(102, 1), straight(102, 1.02))])
    assert scores["t_rel"] == pytest.approx(2.02)  # the one segment ends after 101 m
    assert scores["translation_m"] == pytest.approx(0.02)
    assert scores["ate"] == pytest.approx(0.02 * np.sqrt(np.mean(np.arange(102) ** 2)))
    assert scores["r_rel"] == scores["rotation_deg"] == 0


def test_drift_is_undefined_up_to_100_metres():
    scores = score([Track.from_common_start(straight(101, 1), straight(101, 2))])
    assert scores["t_rel"] is scores["r_rel"] is None


def test_the_baseline_repeats_the_mean_step():
    truth = chain(from_motions(np.array([[1, 0, 0, 0, 0, 0], [3, 0, 0, 0, 0, 0]])))
    baseline = Track.from_common_start(truth, truth).mean_motion_baseline()
    np.testing.assert_allclose(baseline.estimate[:, 0, 3], [0, 2, 4])


@pytest.mark.parametrize("seed", range(4))
def test_alignment_undoes_a_similarity(seed):
    rng = np.random.default_rng(seed)
    truth = random_poses(rng, 9)
    estimate = random_poses(rng, 1) @ truth
    frames = np.arange(9)
    np.testing.assert_allclose(
        Track(truth, estimate, frames).aligned(False).estimate, truth, 0, 1e-9
    )
    estimate[:, :3, 3] *= 3
    np.testing.assert_allclose(
        Track(truth, estimate, frames).aligned(True).estimate, truth, 0, 1e-9
    )
    assert score([Track(truth, estimate, frames).aligned(False)])["ate"] > 1


def test_numbered_lines_may_leave_frames_out(tmp_path):
    truth = write_pose_file(tmp_path / "truth.txt", straight(8, 1))
    poses = straight(8, 1.5)
    text = "\ufeff# frame, pose\r\n" + "".join(f"{n}\t{row(poses[n])} \r\n" for n in (2, 3, 6))
    (tmp_path / "estimate.txt").write_text(text)
    result = evaluate_trajectory(tmp_path / "estimate.txt", truth, "none")
    assert result.metrics["translation_m"] == pytest.approx(0.5)
    assert result.metrics["ate"] == pytest.approx(np.sqrt((0.5**2 + 2**2) / 3))
    assert "3 of 8 frames" in result.protocol


STILL = row(np.eye(4))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no poses"),
        (STILL, "has one pose"),
        ("0 0 0 0 0 0 1", "line 1: found 7 numbers"),
        (f"{STILL}\n1 0 0", "line 2: found 3 numbers"),
        (f"{STILL}\n{row(2 * np.eye(4))}", "line 2: the left 3x3 part is not a rotation"),
        (f"1 {STILL}\n1 {STILL}", "line 2: the first of 13"),
        (f"0 {STILL}\n0.1 {STILL}", "line 2: the first of 13"),
        (f"{STILL}\n" * 4, "has 4 poses"),
        (f"0 {STILL}\n3 {STILL}", "goes on to frame 3"),
        (f"{STILL}\n" * 3, "never moves"),
    ],
)
def test_a_bad_estimate_is_explained(tmp_path, text, message):
    truth = write_pose_file(tmp_path / "truth.txt", straight(3, 1))
    (tmp_path / "estimate.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        evaluate_trajectory(tmp_path / "estimate.txt", truth, "sim3")


def test_tensorflow_is_not_loaded():
    code = "import sys, graphkit.stages.odometry.trajectory; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def write_tum(path, times, poses):
    turns = Rotation.from_matrix(poses[:, :3, :3]).as_quat()
    np.savetxt(path, np.column_stack([times, poses[:, :3, 3], turns]))
    return path


@pytest.mark.parametrize("kept", [slice(None, None, 10), slice(1, None), slice(30)])
def test_fewer_poses_without_numbers_are_not_paired_by_position(tmp_path, kept):
    truth = write_pose_file(tmp_path / "truth.txt", straight(50, 1))
    for estimate in (
        write_pose_file(tmp_path / "a.txt", straight(50, 1)[kept]),
        write_tum(tmp_path / "a.tum", (np.arange(50) / 10 + 0.05)[kept], straight(50, 1)[kept]),
    ):
        with pytest.raises(InputError, match="has 50, so they cannot be paired"):
            evaluate_trajectory(estimate, truth, "sim3")


@pytest.mark.parametrize("stride", [1, 7])
@pytest.mark.parametrize("seed", range(2))
def test_times_are_paired_as_evo_pairs_them(tmp_path, seed, stride):
    from evo.core import metrics, sync
    from evo.tools.file_interface import read_tum_trajectory_file

    rng = np.random.default_rng(seed)
    poses, times = random_poses(rng, 60), 1305031102 + np.arange(60) / 30
    truth = write_tum(tmp_path / "truth.txt", times[5:], poses[5:])
    poses[:, :3, 3] = 2 * poses[:, :3, 3] + rng.normal(0, 0.1, (60, 3))
    estimate = write_tum(
        tmp_path / "a.txt", (times + rng.normal(0, 0.005, 60))[::stride], poses[::stride]
    )
    theirs = sync.associate_trajectories(*map(read_tum_trajectory_file, (truth, estimate)))
    theirs[1].align(theirs[0], correct_scale=True)
    ape = metrics.APE()
    ape.process_data(theirs)
    estimate.write_text(
        estimate.read_text() + "1305031109 nan nan nan 0 0 0 1\n1305031110 0 0 0 0 0 0 0\n"
    )
    result, said = warned(evaluate_trajectory, estimate, truth, "sim3")
    assert result.metrics["ate"] == pytest.approx(ape.get_statistic(metrics.StatisticsType.rmse))
    assert "Skipped 2 of" in said[0] and "no partner" in said[1]


def test_a_timed_estimate_finds_kittis_times(tmp_path):
    for folder in ("poses", "sequences/09"):
        (tmp_path / folder).mkdir(parents=True)
    np.savetxt(tmp_path / "sequences/09/times.txt", np.arange(50) * 0.104)
    truth = write_pose_file(tmp_path / "poses/09.txt", straight(50, 1))
    estimate = write_tum(tmp_path / "a.txt", np.arange(0, 50, 10) * 0.104, straight(5, 11))
    assert evaluate_trajectory(estimate, truth, "none").metrics["ate"] == pytest.approx(6**0.5)
