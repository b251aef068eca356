"""`predict` and `evaluate --sequence` on videos of synthetic scenes, with the shipped weights."""

import shutil
import sys

import av
import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import graphkit as library
from graphkit.geometry import rigid
from graphkit.stages.deepv2d.data.reprojection import back_project
from support import deepv2d, videos
from support.cli import contents, graphkit, graphkit_json
from support.videos import FILES, QUICK, column, depths, encode, report, save_frames, walk

MARKUP = "<img src=x onerror=document.title='ran'>"
#: In smaller frames, the noise of compression alone moves the path and the focal length by much.
LARGER = (240, 320)


def predict(source, *flags, model=("rooms", *QUICK), status=0):
    """Returns the folder of results, and what was said."""
    output = source.with_name(f"{source.stem} out")
    return output, graphkit(
        "predict", *model, source, "--output", output, *flags, status=status
    ).stderr


def known(folder, room):
    np.savetxt(folder / "camera.txt", [room.intrinsics])
    return "--intrinsics", folder / "camera.txt"


def depth_error(found, room, cameras):
    """Abs-rel where depth is given, over that of each frame's true median depth."""
    truth = np.array([room.depth(camera) for camera in cameras])
    constant, given = np.median(truth, (1, 2), keepdims=True), found.reshape(truth.shape) > 0
    assert given.mean() > 0.85
    return np.abs(found / truth - 1)[given].mean() / np.abs(constant / truth - 1)[given].mean()


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / f"{MARKUP}.mp4"
    return predict(encode(path, walk(size=LARGER)[1]))


def test_a_video_alone_gives_a_path_a_focal_length_and_depth_of_one_scale(result):
    (output, said), (room, _, cameras) = result, walk(size=LARGER)
    assert sorted(file.name for file in output.iterdir()) == FILES
    scale, metres, degrees = videos.evo_errors(output, np.arange(24) / 30, cameras)
    assert metres < 0.1 * videos.line_error(cameras) and degrees < 2
    assert report(output)["intrinsics"] == pytest.approx(room.intrinsics, rel=0.05)
    assert depth_error(scale * depths(output), room, cameras) < 0.5
    assert np.loadtxt(output / "trajectory.tum")[0].tolist() == [0] * 7 + [1]
    assert (
        report(output)["scale"] == "arbitrary"
        and said.count("Warning") == 1
        and "arbitrary" in said
    )
    kinds = set(zip(*(column(output, key) for key in ("state", "depth", "motion")), strict=True))
    assert kinds == {("keyframe", "matched", "moving"), ("tracked", "carried", "moving")}


def test_the_preview_has_each_picture_beside_its_depth(result):
    with av.open(str(result[0] / "preview.mp4")) as container:
        frames = list(container.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(24) / 30, abs=1e-3)
    picture, coloured = np.hsplit(
        frames[9].to_ndarray(width=640, height=240, format="rgb24").astype(int), 2
    )
    assert np.abs(picture - walk(size=LARGER)[1][9]).mean() < 6
    blue_to_red = KDTree(255 * colormaps["turbo"](np.arange(256))[:, :3])
    levels = blue_to_red.query(coloured.reshape(-1, 3))[1]
    depth = depths(result[0])[9].ravel()
    assert np.corrcoef(-1 / depth[depth > 0], levels[depth > 0])[0, 1] > 0.95


@pytest.mark.parametrize("form", ["tum", "matrices"])
@pytest.mark.slow
def test_given_poses_are_kept_and_make_depth_and_cloud_metric(tmp_path, form):
    room, images, cameras = walk(frames=12)
    times = 1305031102 + np.arange(12) / 8
    folder = save_frames(
        tmp_path / "frames", images, [f"{time:.3f}".rstrip("0").ljust(12, "0") for time in times]
    )
    rows = videos.tum_rows(times + 0.004, cameras)
    np.savetxt(
        tmp_path / "poses.txt",
        np.vstack([rows, rows[-1] + np.eye(8)[0]]) if form == "tum" else cameras.reshape(-1, 16),
    )
    output, said = predict(folder, "--poses", tmp_path / "poses.txt", *known(tmp_path, room))
    assert videos.evo_errors(output, times, cameras) == pytest.approx([1, 0, 0], abs=1e-3)
    assert depth_error(depths(output), room, cameras) < 0.5
    assert report(output)["scale"] == "metric" and "Warning" not in said
    surfaces = [
        back_project(room.depth(c), room.intrinsics) @ c[:3, :3].T + c[:3, 3] for c in cameras
    ]
    distances = KDTree(np.reshape(surfaces, (-1, 3))).query(videos.cloud(output)["position"])[0]
    assert (
        len(distances) > 10_000 and np.median(distances) < 0.05 and np.mean(distances > 0.3) < 0.03
    )


@pytest.mark.slow
def test_poses_that_cannot_be_right_are_refused(tmp_path):
    room, images, cameras = walk(frames=12)
    folder, file = save_frames(tmp_path / "frames", images), tmp_path / "poses.txt"
    for rows, expected in (
        (cameras[::-1][[*range(0, 12, 2), *range(1, 12, 2)]].reshape(-1, 16), "no usual conv"),
        (cameras[:9].reshape(-1, 16), "9 poses for 12 frames"),
        (videos.tum_rows(np.arange(9), cameras[:9]), "the frame at 9.000 s"),
        (cameras[0], "line 1: found 4 numbers"),
    ):
        np.savetxt(file, rows)
        output, said = predict(folder, "--poses", file, *known(tmp_path, room), status=2)
        assert expected in said and not output.exists()


@pytest.mark.slow
def test_a_phone_held_upright_gives_upright_depth(tmp_path):
    room, images, cameras = walk(frames=12, size=(176, 96))
    output, _ = predict(
        encode(tmp_path / "phone.mov", [np.rot90(i) for i in images], turn=(-90,)),
        *known(tmp_path, room),
    )
    scale, metres, _ = videos.evo_errors(output, np.arange(12) / 30, cameras)
    assert metres < 0.01 and depth_error(scale * depths(output), room, cameras) < 0.6


def test_a_turn_on_the_spot_is_reported_and_gets_no_depth(tmp_path):
    room, _, cameras = walk()
    turns = Rotation.from_rotvec(np.outer(np.arange(12), [0.01, 0.04, 0]))
    images = [room.image(cameras[0] @ rigid(turn, np.zeros(3))) for turn in turns.as_matrix()]
    output, said = predict(save_frames(tmp_path / "frames", images), "--sequence")
    assert "too little parallax in 12 of 12 frames (0-11)" in said
    assert set(column(output, "motion")) == {"rotation"} and not depths(output).any()
    rows = np.loadtxt(output / "trajectory.tum")
    assert (Rotation.from_quat(rows[:, 4:]) * turns.inv()).magnitude().max() < 0.02
    assert not rows[:, 1:4].any() and not len(videos.cloud(output))


def test_a_still_camera_and_blank_frames_are_reported(tmp_path):
    output, said = predict(save_frames(tmp_path / "still", walk()[1][:1] * 6), "--sequence")
    assert "camera is still in 6 of 6" in said and set(column(output, "depth")) == {"none"}
    output, said = predict(save_frames(tmp_path / "dark", [0 * walk()[1][0]] * 3), "--sequence")
    assert "lost in 3 of 3" in said and set(column(output, "state")) == {"lost"}


def test_a_bare_room_is_reported_as_uncertain(tmp_path):
    output, said = predict(save_frames(tmp_path / "bare", walk(11, frames=8)[1]), "--sequence")
    assert "hardly any corners" in said and np.median(column(output, "corners")) < 25


@pytest.mark.slow
def test_a_pause_and_a_covered_lens_leave_one_path(tmp_path):
    room, images, cameras = walk(frames=12)
    order = [*range(5), *[5] * 14, *range(6, 12)]
    shown = [images[frame] for frame in order]
    shown[20] = shown[21] = np.zeros_like(images[0])
    output, said = predict(encode(tmp_path / "a.mp4", shown), *known(tmp_path, room))
    assert [n for n, state in enumerate(column(output, "state")) if state == "lost"] == [20, 21]
    assert "lost in 2 of 25 frames (20-21)" in said and not depths(output)[20:22].any()
    assert column(output, "motion")[12] == "still" and np.mean(depths(output)[12] > 0) > 0.85
    assert not any(column(output, "cut"))
    assert videos.evo_errors(output, np.arange(25) / 30, cameras[order])[1] < 0.015


@pytest.mark.slow
def test_a_cut_starts_a_new_shot_and_the_cloud_holds_only_the_longest(tmp_path):
    room, images, _ = walk(frames=12)
    red = [image * np.uint8([1, 0, 0]) for image in walk(0, frames=7)[1]]
    output, said = predict(encode(tmp_path / "a.mp4", red + images), *known(tmp_path, room))
    assert np.flatnonzero(column(output, "cut")).tolist() == [7] and "has a cut" in said
    assert column(output, "shot") == [0] * 7 + [1] * 12
    assert np.mean(videos.cloud(output)["colour"][:, 1] < 5) < 0.01


@pytest.mark.slow
def test_a_truncated_video_replaces_all_of_an_earlier_result(result, tmp_path):
    path = encode(tmp_path / "a.mp4", walk()[1], movflags="faststart")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    shutil.copytree(result[0], tmp_path / "a out")
    output, said = predict(path)
    count = len(column(output, "name"))
    assert report(output)["truncated"] and f"the {count} frames that were read" in said
    assert 4 < count == len(list((output / "depth").iterdir())) < 20


def test_a_users_files_are_never_replaced(tmp_path, room):
    data = deepv2d.write_plain(tmp_path / "data", *room)
    mine = save_frames(tmp_path / "mine/depth", room[0][:2]).parent
    before = contents(tmp_path)
    for output, said in ((data, "is a data set"), (mine, "0.png would be overwritten")):
        assert (
            said
            in graphkit("predict", "rooms", data, "--sequence", "--output", output, status=2).stderr
        )
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_any_stage2_checkpoint_takes_several_videos(tmp_path, trained_run, monkeypatch):
    _, images, cameras = walk(frames=8)
    inputs = [encode(tmp_path / "a.mp4", images), save_frames(tmp_path / "b", images)]
    with library.load_model(trained_run("stage2")) as model:
        written = library.predict(model, inputs, tmp_path / "out", sequence=True)
        assert sorted(written) == [tmp_path / "out" / name / f for name in "ab" for f in FILES]
        assert videos.evo_errors(tmp_path / "out/b", np.arange(8), cameras)[1] < 0.01
        assert depths(tmp_path / "out/a").shape == (8, 120, 160)
        monkeypatch.setitem(sys.modules, "av", None)
        written = library.predict(model, inputs[1:], tmp_path / "plain", sequence=True)
        assert sorted(file.name for file in written) == [f for f in FILES if f != "preview.mp4"]


@pytest.mark.slow
def test_other_stages_say_that_they_take_no_video(tmp_path, trained_run):
    video = encode(tmp_path / "a.mp4", walk()[1][:2])
    assert "stage1 takes no videos" in predict(video, model=[trained_run("stage1")], status=2)[1]
    assert "--sequence" in graphkit("evaluate", trained_run("rpn"), "--sequence", status=2).stderr


@pytest.mark.slow
def test_evaluate_agrees_with_evo_on_the_predicted_path(tmp_path):
    room, images, cameras = walk(frames=12)
    data = deepv2d.write_plain(tmp_path / "data", images, map(room.depth, cameras), cameras)
    np.savetxt(data / "intrinsics.txt", [room.intrinsics])
    figures = graphkit_json("evaluate", "rooms", *QUICK, "--data", data, "--sequence")
    output, _ = predict(data, "--sequence")
    scale, metres, _ = videos.evo_errors(output, np.arange(12), cameras)
    assert figures["metrics"]["ate"] == pytest.approx(metres, rel=0.02)
    assert figures["baseline"]["ate"] == pytest.approx(videos.line_error(cameras))
    key = "abs_rel_scaled_where_given"
    ratio = figures["metrics"][key] / figures["baseline"][key]
    assert ratio == pytest.approx(depth_error(scale * depths(output), room, cameras), rel=0.15)


def test_a_clip_has_a_trajectory_that_is_the_inverse_of_its_poses(tmp_path):
    room, images, cameras = walk()
    folder = save_frames(tmp_path / "clip", [images[2], images[0], images[4], 0 * images[0]])
    np.savetxt(folder / "intrinsics.txt", [room.intrinsics])
    output, said = predict(folder)
    assert "3.png could not be matched" in said and "arbitrary" in said
    poses, rows = (
        np.loadtxt(output / "poses.txt").reshape(-1, 3, 4),
        np.loadtxt(output / "trajectory.tum"),
    )
    inverses = rigid(Rotation.from_quat(rows[:, 4:]).as_matrix(), rows[:, 1:4])
    np.testing.assert_allclose(poses @ inverses, np.tile(np.eye(4)[:3], (4, 1, 1)), atol=1e-5)
    truth = (np.linalg.inv(cameras[2]) @ cameras[[0, 4]])[:, :3, 3]
    scale = np.linalg.norm(truth) / np.linalg.norm(rows[1:3, 1:4])
    np.testing.assert_allclose(scale * rows[1:3, 1:4], truth, atol=0.01)
    depth = np.array(Image.fromarray(np.load(output / "depth.npy")).resize((160, 120)))
    assert depth_error(scale * depth, room, cameras[2:3]) < 0.6


@pytest.mark.slow
def test_a_long_clip_gets_a_hint(tmp_path, trained_run):
    upright = [np.rot90(image) for image in walk()[1]]
    _, said = predict(save_frames(tmp_path / "long", upright[:17]), model=[trained_run("stage2")])
    assert "If they are a video, add --sequence" in said
    assert "add --sequence" in predict(save_frames(tmp_path / "longer", upright * 2), status=2)[1]


@pytest.mark.slow
def test_a_users_own_trajectory_stops_a_clip_before_anything_is_written(tmp_path, trained_run):
    output = tmp_path / "clip out"
    output.mkdir()
    (output / "trajectory.tum").write_text("mine")
    clip = save_frames(tmp_path / "clip", walk()[1][:3])
    _, said = predict(clip, model=[trained_run("stage2")], status=2)
    assert "trajectory.tum would be overwritten" in said
    assert [file.read_text() for file in output.iterdir()] == ["mine"]
