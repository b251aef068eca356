"""The files of `--intrinsics` and `--poses`, as other tools write them."""

import json
import struct
import sys

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from graphkit import InputError, Outputs
from graphkit.geometry import rigid
from graphkit.notices import collected
from graphkit.stages.deepv2d.data.readers.footage import ImageSequence, list_frame_files
from graphkit.stages.deepv2d.data.readers.given_lens import lens_files, read_lens_for
from graphkit.stages.deepv2d.data.readers.given_poses import read_given_poses
from support.videos import save_frames, tum_rows

SIZE = (480, 640)
MATRIX = "500 0 321\n0 510 238\n0 0 1\n"
PADDED_MATRIX = "500 0 321 0\n0 510 238 0\n0 0 1 0\n0 0 0 1\n"
COEFFICIENTS = [-0.1, 0.02, 0.001, -0.002, 0.003, 0.01, 0.002, 0.001]
HEADING = "timestamp, frame, x, y, z, qx, qy, qz, qw"


@pytest.fixture
def pycolmap():
    return pytest.importorskip("pycolmap")


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def random_cameras(count, seed=0):
    rng = np.random.default_rng(seed)
    return rigid(Rotation.random(count, rng=rng).as_matrix(), rng.normal(size=(count, 3)))


def colmap_text(folder, cameras=("1 PINHOLE 640 480 500 510 320 240",), poses=()):
    """Write a model as COLMAP's manual describes it. `poses` are (name, camera to world)."""
    written(folder / "cameras.txt", "# Camera list\n" + "\n".join(cameras) + "\n")
    rows = []
    for number, (name, camera) in enumerate(poses, 1):
        turn = camera[:3, :3].T
        values = [*Rotation.from_matrix(turn).as_quat(scalar_first=True), *-turn @ camera[:3, 3]]
        rows.append(f"{number} {' '.join(map(str, values))} 1 {name}\n1.5 2.5 -1\n")
    written(folder / "images.txt", "".join(rows))
    written(folder / "points3D.txt", "")
    return folder


def transforms(pictures, cameras, **keys):
    """Return a transforms.json's content. Its columns are right, up, back and the position."""
    right, down, forward, place = cameras.transpose(2, 0, 1)
    matrices = np.stack([right, -down, -forward, place], axis=2).tolist()
    frames = zip(pictures, matrices, strict=True)
    return {**keys, "frames": [{"file_path": p, "transform_matrix": m} for p, m in frames]}


def odometry(cameras, heading=HEADING, more=""):
    rows = [
        f"{row[0]}, {number:06}, {', '.join(map(str, row[1:]))}{more}\n"
        for number, row in enumerate(tum_rows(900 + np.arange(len(cameras)) / 60, cameras))
    ]
    return f"{heading}\n{''.join(rows)}"


def of_movie(poses, count, **options):
    return poses.cameras([f"{n:06}" for n in range(count)], np.arange(count) / 30, **options)


def of_folder(poses, names):
    return poses.cameras(names, np.arange(len(names)))


@pytest.mark.parametrize("count", [0, 1, 2, 4, 5, 8])
@pytest.mark.parametrize("start", ["500 510 321 238 ", MATRIX, PADDED_MATRIX])
def test_coefficients_may_follow_a_list_or_a_matrix(tmp_path, start, count):
    text = start + " ".join(map(str, COEFFICIENTS[:count]))
    lens = read_lens_for(written(tmp_path / "lens.txt", text), SIZE)
    assert lens.intrinsics.tolist() == [500, 510, 321, 238]
    padding = [0] * (4 - count) if count else []
    assert lens.distortion.tolist() == COEFFICIENTS[:count] + padding


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("500 510 321 238 0.1 0.2 0.3", "has 7 numbers"),
        ("500 0 0  0 510 0  321 238 1", "has the rows"),
        ("500 510 321 238 640 480", "comes 640.*size"),
        ("500 510 321 238 -0.5", "'-0.5 0 0 0' folds the 640x480"),
        ("500 510 321 238 -1.2 0.55", "folds"),  # turns back, and then reaches the corner after all
        ("500 510 321 238 0 0 0.4 0", "folds"),
        ("500 510 321 238 99", "stronger than any"),
    ],
)
def test_numbers_that_are_no_lens_are_refused(tmp_path, text, said):
    with pytest.raises(InputError, match=f"lens.txt.*{said}"):
        read_lens_for(written(tmp_path / "lens.txt", text), SIZE)


def test_barrel_distortion_is_taken_up_to_where_it_folds(tmp_path):
    # r (1 + k r^2) peaks at 2 / sqrt(-27 k), and the corners are at 399.3 / 500.
    limit = -4 / 27 / (399.3 / 500) ** 2
    file = written(tmp_path / "lens.txt", f"500 500 319.5 239.5 {0.99 * limit}")
    assert read_lens_for(file, SIZE).distorts
    with pytest.raises(InputError, match="folds"):
        read_lens_for(written(file, f"500 500 319.5 239.5 {1.01 * limit}"), SIZE)


def test_a_short_clip_refuses_the_distortion_that_a_video_takes(tmp_path):
    folder = save_frames(tmp_path / "clip", np.zeros((2, 48, 64, 3), np.uint8))
    footage = ImageSequence(list_frame_files(folder))
    written(folder / "intrinsics.txt", "50 50 32 24 0 0 0 0")
    assert footage.intrinsics().tolist() == [50, 50, 32, 24]
    written(folder / "intrinsics.txt", "50 50 32 24 -0.1")
    assert footage.lens().distortion[0] == -0.1
    with pytest.raises(InputError, match=r"intrinsics\.txt gives lens distortion.*--sequence"):
        footage.intrinsics()


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("SIMPLE_PINHOLE", [1000, 650, 470]),
        ("PINHOLE", [1000, 1020, 650, 470]),
        ("SIMPLE_RADIAL", [1000, 650, 470, -0.1]),
        ("RADIAL", [1000, 650, 470, -0.1, 0.03]),
        ("OPENCV", [1000, 1020, 650, 470, *COEFFICIENTS[:4]]),
        ("FULL_OPENCV", [1000, 1020, 650, 470, *COEFFICIENTS]),
    ],
)
def test_a_colmap_lens_projects_as_colmap_does_at_half_the_size(
    tmp_path, pycolmap, model, parameters
):
    file = written(tmp_path / "cameras.txt", f"7 {model} 1280 960 {' '.join(map(str, parameters))}")
    lens = read_lens_for(file, SIZE)
    rays = np.random.default_rng(0).uniform(-0.45, 0.45, (20, 2))
    camera = pycolmap.Camera(model=model, width=1280, height=960, params=parameters)
    expected = camera.img_from_cam(np.column_stack([rays, np.ones(20)])) / 2 - 0.5
    found = lens.distort(rays * lens.intrinsics[:2] + lens.intrinsics[2:])
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert len(lens.distortion) >= 4


@pytest.mark.parametrize("suffix", ["txt", "bin"])
@pytest.mark.parametrize(
    "given", [".", "sparse", "sparse/0", "sparse/0/cameras.", "sparse/0/images."]
)
def test_a_colmap_model_is_found_and_paired_by_name(tmp_path, pycolmap, given, suffix):
    cameras, model = random_cameras(3), tmp_path / "project/sparse/0"
    poses = zip(["sub/b10.jpg", "b2.JPG", "absent.png"], cameras, strict=True)
    colmap_text(model if suffix == "txt" else tmp_path / "text", poses=poses)
    if suffix == "bin":
        model.mkdir(parents=True)
        pycolmap.Reconstruction(tmp_path / "text").write_binary(model)
    path = tmp_path / "project" / (given + suffix if given.endswith("s.") else given)
    poses = read_given_poses(path)
    found = of_folder(poses, ["b2", "b3", "b10"])
    np.testing.assert_allclose(found[[2, 0]], cameras[:2], atol=1e-9)
    assert np.isnan(found[1]).all() and not poses.is_metric
    assert {*poses.files} == {model / f"cameras.{suffix}", model / f"images.{suffix}"}
    assert lens_files(path) == [poses.lens_file]
    assert read_lens_for(path, SIZE).intrinsics.tolist() == [500, 510, 319.5, 239.5]


def test_the_last_image_counts_without_its_empty_line_of_points(tmp_path, pycolmap):
    rows = "1 1 0 0 0 0 0 0 1 a.png\r\n\r\n2 1 0 0 0 -4 0 0 1 b.png"
    (colmap_text(tmp_path) / "images.txt").write_text(rows, "utf-8-sig")
    assert of_folder(read_given_poses(tmp_path), ["a", "b"])[:, 0, 3].tolist() == [0, 4]


def test_a_plain_file_may_have_colmaps_name(tmp_path):
    file = written(tmp_path / "cameras.txt", "# fx fy cx cy\n500 510 321 238")
    assert read_lens_for(file, SIZE).intrinsics[1] == 510


@pytest.mark.parametrize(
    ("cameras", "said"),
    [
        (["1 OPENCV_FISHEYE 640 480 300 300 320 240 0 0 0 0"], "OPENCV_FISHEYE.*undistorter"),
        (["1 PINHOLE 480 640 500 500 240 320"], "480x640.*640x480.*rotation"),
        (["1 PINHOLE 640 360 500 500 320 180"], "640x360.*640x480.*cropped"),
        (
            [f"{n} SIMPLE_PINHOLE 640 480 {f} 320 240" for n, f in enumerate([500, 501, 700])],
            "camera 2 .focal length 700",
        ),
        (["1 PINHOLE 640 480 500 510 320"], "damaged"),
        ([], "no camera"),
    ],
)
def test_colmap_cameras_that_do_not_fit_are_named(tmp_path, pycolmap, cameras, said):
    with pytest.raises(InputError, match=rf"cameras\.txt.*{said}"):
        read_lens_for(colmap_text(tmp_path, cameras), SIZE)


def test_similar_cameras_give_the_median_one_with_a_warning(tmp_path, pycolmap):
    cameras = [f"{n} SIMPLE_PINHOLE 640 480 {f} 320 240" for n, f in enumerate([515, 499, 500])]
    with collected() as notices:
        assert read_lens_for(colmap_text(tmp_path, cameras), SIZE).intrinsics[0] == 500
    assert "3 calibrations, and camera 0" in str(notices)


def test_a_project_with_two_models_asks_for_one(tmp_path):
    for number in "01":
        colmap_text(tmp_path / "sparse" / number)
    with pytest.raises(InputError, match="2 COLMAP models"):
        read_given_poses(tmp_path)


def test_without_pycolmap_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    with pytest.raises(InputError, match="needs the package pycolmap"):
        read_lens_for(colmap_text(tmp_path), SIZE)


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin"])
def test_a_damaged_binary_model_is_an_input_error(tmp_path, pycolmap, name):
    text = colmap_text(tmp_path / "text", poses=zip("ab", random_cameras(2), strict=True))
    pycolmap.Reconstruction(text).write_binary(tmp_path)
    file = tmp_path / name
    whole, rng = file.read_bytes(), np.random.default_rng(0)
    endless = struct.pack("<Q", 2**62) + whole[8:]
    for content in [endless, *(whole[:end] for end in range(0, len(whole), 5))]:
        file.write_bytes(content)
        with pytest.raises(InputError, match=f"{name} is damaged"):
            read_given_poses(tmp_path)
    refused = 0
    for place in range(len(whole)):  # anything but a result or an `InputError` fails
        file.write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        try:
            with collected():
                read_lens_for(read_given_poses(tmp_path).lens_file, SIZE)
        except InputError:
            refused += 1
    assert refused >= 8  # the bytes of the count


def test_a_transforms_camera_looks_along_minus_z_with_y_up(tmp_path):
    matrix = [[1, 0, 0, 1], [0, 1, 0, 2], [0, 0, 1, 3]]
    frames = [{"file_path": f"./train/r_{n}", "transform_matrix": matrix} for n in range(2)]
    poses = read_given_poses(written(tmp_path / "transforms_train.json", {"frames": frames}))
    ahead_and_below = of_folder(poses, ["r_0", "r_1"])[0] @ [0, 0.5, 10, 1]
    assert ahead_and_below.tolist() == [1, 1.5, -7, 1]
    assert poses.lens_file is None and not poses.is_metric


FULL = {"fl_x": 1000, "fl_y": 1020, "cx": 650, "cy": 470, "w": 1280.0, "h": 960.0}
HALVED = [500, 510, 324.5, 234.5]


@pytest.mark.parametrize("in_frames", [False, True])
@pytest.mark.parametrize(
    ("keys", "intrinsics", "distortion"),
    [
        (FULL, HALVED, []),
        (FULL | {"camera_model": "PINHOLE"}, HALVED, [0, 0, 0, 0]),
        (FULL | {"k1": 0.1, "p2": 0.002, "k3": 0.03, "k4": 0}, HALVED, [0.1, 0, 0, 0.002, 0.03]),
        (
            FULL | {"distortion_params": [0.1, 0.2, 0, 0, 0.01, 0.02]},
            HALVED,
            [0.1, 0.2, 0.01, 0.02],
        ),
        ({"camera_angle_x": np.pi / 2}, [320, 320, 319.5, 239.5], []),
        ({"camera_angle_x": np.pi / 2, "camera_angle_y": np.pi / 2}, [320, 240, 319.5, 239.5], []),
    ],
)
def test_a_transforms_lens_is_read_in_each_spelling(
    tmp_path, keys, intrinsics, distortion, in_frames
):
    content = transforms("ab", random_cameras(2))
    for holder in content["frames"] if in_frames else [content]:
        holder.update(keys)
    written(tmp_path / "transforms.json", content)
    lens = read_lens_for(read_given_poses(tmp_path).lens_file, SIZE)
    np.testing.assert_allclose(lens.intrinsics, intrinsics)
    assert lens.distortion.tolist() == distortion


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (FULL | {"camera_model": "OPENCV_FISHEYE"}, "OPENCV_FISHEYE"),
        (FULL | {"is_fisheye": True}, "FISHEYE"),
        (FULL | {"k4": 0.01}, "k4 = 0.01"),
        (FULL | {"fl_x": "wide"}, "fl_x"),
        (FULL | {"cx": float("nan")}, "cx"),
        ({"camera_angle_x": 60}, "camera_angle_x"),
        ({"frames": []}, "neither"),
        ('{"fl_x": 5', "not a valid"),
        ([1, 2], "not a valid"),
    ],
)
def test_a_transforms_lens_that_cannot_be_used_is_named(tmp_path, content, said):
    with pytest.raises(InputError, match=rf"transforms\.json.*{said}"):
        read_lens_for(written(tmp_path / "transforms.json", content), SIZE)


@pytest.mark.parametrize(
    ("pictures", "change", "said"),
    [
        ("ab", np.diag([2, 2, 2, 1]), "of a is no rigid motion"),
        ("ab", np.diag([-1, 1, 1, 1]), "no rigid motion"),
        (["left/1.jpg", "right/1.jpg"], np.eye(4), "left/1.jpg and right/1.jpg"),
        (["1.jpg", "1.jpg"], np.eye(4), "same frame"),
    ],
)
def test_transforms_poses_that_cannot_be_used_are_named(tmp_path, pictures, change, said):
    file = written(tmp_path / "a.json", transforms(pictures, random_cameras(2) @ change))
    with pytest.raises(InputError, match=said):
        read_given_poses(file)


def numbered(tmp_path, numbers, cameras):
    pictures = [f"images/frame_{number}.jpg" for number in numbers]
    return read_given_poses(written(tmp_path / "a.json", transforms(pictures, cameras)))


@pytest.mark.parametrize("seed", range(6))
def test_a_movies_frames_get_their_own_poses_however_they_were_numbered(tmp_path, seed):
    rng, cameras, first = np.random.default_rng(seed), random_cameras(20, seed), seed % 2
    kept = rng.permutation([0, 19, *rng.choice(range(1, 19), 18 - seed // 2 * 5, replace=False)])
    expected = np.full_like(cameras, np.nan)
    expected[kept] = cameras[kept]
    found = of_movie(numbered(tmp_path, kept + first, cameras[kept]), 20)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("numbers", [range(10), range(1, 11), range(1, 20), range(0, 40, 3)])
def test_numbers_that_may_mean_other_frames_of_a_movie_are_refused(tmp_path, numbers):
    with pytest.raises(InputError, match=r"video's 20 frames.*folder of pictures"):
        of_movie(numbered(tmp_path, numbers, random_cameras(len(numbers))), 20)


def test_a_truncated_movie_drops_the_surplus_poses(tmp_path):
    cameras = random_cameras(9)
    found = of_movie(numbered(tmp_path, range(9), cameras), 5, may_have_more=True)
    np.testing.assert_allclose(found, cameras[:5])


def test_renamed_frames_are_paired_in_natural_order_only_if_the_counts_agree(tmp_path):
    cameras = random_cameras(3)
    poses = numbered(tmp_path, [10, 9, 100], cameras)
    with collected() as notices:
        np.testing.assert_allclose(of_folder(poses, [*"abc"]), cameras[[1, 0, 2]])
    assert "frame_9.jpg with a" in str(notices)
    with pytest.raises(InputError, match="poses for 0 of the 4 frames"):
        of_folder(poses, [*"abcd"])


@pytest.mark.parametrize("scale", ["metric", "arbitrary"])
def test_graphkits_own_results_keep_their_scale_and_their_frame_numbers(tmp_path, scale):
    cameras, outputs = random_cameras(2), Outputs()
    content = transforms(["images/000001.jpg", "images/000003.jpg"], cameras)
    outputs.write(tmp_path / "transforms.json", json.dumps(content).encode())
    outputs.write(tmp_path / "frames.json", json.dumps({"scale": scale}).encode())
    outputs.write_table(tmp_path / "trajectory.tum", tum_rows([0, 1], cameras), "%.8f")
    for name in ("transforms.json", "trajectory.tum"):
        assert read_given_poses(tmp_path / name).is_metric == (scale == "metric")
    np.testing.assert_allclose(of_movie(read_given_poses(tmp_path), 9)[[1, 3]], cameras)
    written(tmp_path / "transforms.json", content | {"edited": True})
    assert not read_given_poses(tmp_path).is_metric


def test_a_plain_pose_file_is_metric_and_of_unknown_axes(tmp_path):
    cameras = random_cameras(3)
    np.savetxt(tmp_path / "poses.tum", tum_rows([0, 1, 2], cameras))
    poses = read_given_poses(tmp_path / "poses.tum")
    np.testing.assert_allclose(of_movie(poses, 3), cameras, atol=1e-9)
    assert poses.is_metric and poses.lens_file is None


def test_a_phone_capture_gives_metric_poses_and_its_camera_matrix(tmp_path):
    cameras = random_cameras(12)
    written(tmp_path / "odometry.csv", odometry(cameras))
    assert read_given_poses(tmp_path).lens_file is None
    matrix = written(
        tmp_path / "camera_matrix.csv", "500.0, 0.0, 321.0\n0.0, 510.0, 238.0\n0.0, 0.0, 1.0"
    )
    poses = read_given_poses(tmp_path)
    assert poses.is_metric and matrix in poses.files
    for given in (poses.lens_file, tmp_path, tmp_path / "odometry.csv"):
        assert read_lens_for(given, SIZE).intrinsics.tolist() == [500, 510, 321, 238]
    np.testing.assert_allclose(of_movie(poses, 12), cameras, atol=1e-9)
    np.testing.assert_allclose(of_movie(poses, 11), cameras[1:], atol=1e-9)
    np.testing.assert_allclose(of_folder(poses, ["000002", "000007"]), cameras[[2, 7]], atol=1e-9)
    with pytest.raises(InputError, match=r"12 poses.*6 frames"):
        of_movie(poses, 6)


def test_a_newer_capture_has_intrinsics_in_each_row(tmp_path):
    heading = HEADING + ", fx, fy, cx, cy, distortion_center_x, distortion_center_y"
    text = odometry(random_cameras(3), heading, ", 500, 510, 321, 238, , ")
    lens = read_lens_for(read_given_poses(written(tmp_path / "take.csv", text)).lens_file, SIZE)
    assert lens.intrinsics.tolist() == [500, 510, 321, 238] and not len(lens.distortion)


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("1, 2, 0, 0, 0, 0", "found 6 values"),
        ("1, 2, 0, 0, 0, 0, 0, 0, 3", "unit quaternion"),
        ("1, 2.5, 0, 0, 0, 0, 0, 0, 1", "whole number"),
        ("1, 2, nan, 0, 0, 0, 0, 0, 1", "not a finite"),
    ],
)
def test_a_bad_row_of_a_capture_is_named(tmp_path, row, said):
    file = written(tmp_path / "odometry.csv", odometry(random_cameras(2)) + row)
    with pytest.raises(InputError, match=f"line 4: .*{said}"):
        read_given_poses(file)


def test_a_folder_without_cameras_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no COLMAP model"):
        read_given_poses(tmp_path)
